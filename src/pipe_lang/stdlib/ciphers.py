"""Ciphers

Both builtins use AES-GCM. The key is bytes or a string that is 16, 24 or 32 bytes long. A string of
another length may spell such a key in hex, as `secure_random 32` does. `extra` is data that is not
hidden or stored, but has to be the same when decrypting.
"""

import re
from typing import TYPE_CHECKING

from pipe_lang.errors import Fault
from pipe_lang.handles import Task
from pipe_lang.runtime.arguments import Data
from pipe_lang.runtime.declaration import Effect, builtin
from pipe_lang.stdlib.encodings import from_base64, to_base64
from pipe_lang.stdlib.hashes import StringOrBytes
from pipe_lang.stdlib.sizes import check_length
from pipe_lang.values import decode, encode

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

_KEY_SIZES = (16, 24, 32)
_NONCE_SIZE = 12
_TAG_SIZE = 16


@builtin(Effect.RANDOM)
def encrypt(task: Task, key: StringOrBytes, data: Data, extra: Data = b"") -> str:
    """The data encrypted, as base64 of a fresh 12-byte nonce, the ciphertext and a 16-byte tag."""
    check_length(len(data) + len(extra))
    nonce = task.clock.secure_bytes(_NONCE_SIZE)
    return to_base64(nonce + _cipher(key).encrypt(nonce, data, extra))


@builtin()
def decrypt(key: StringOrBytes, text: str, extra: Data = b"") -> str:
    """The string that `encrypt` was given. If anything differs: `authentication failed`."""
    from cryptography.exceptions import InvalidTag

    cipher = _cipher(key)
    try:
        sealed = from_base64(text)
    except Fault as fault:
        raise Fault(f"authentication failed: {fault.text}") from None
    if len(sealed) < _NONCE_SIZE + _TAG_SIZE:
        raise Fault("authentication failed: the text is too short to have come from encrypt")
    check_length(len(sealed) - _NONCE_SIZE - _TAG_SIZE + len(extra))
    try:
        return decode(cipher.decrypt(sealed[:_NONCE_SIZE], sealed[_NONCE_SIZE:], extra))
    except InvalidTag:
        raise Fault("authentication failed: the key, the text or extra is wrong") from None


def _cipher(key: str | bytes) -> "AESGCM":
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    raw = encode(key) if isinstance(key, str) else key
    if len(raw) in _KEY_SIZES:
        return AESGCM(raw)
    if isinstance(key, str) and len(key) / 2 in _KEY_SIZES and re.fullmatch("[0-9a-fA-F]+", key):
        return AESGCM(bytes.fromhex(key))
    raise Fault(
        f"key must be 16, 24 or 32 bytes long, or such a key in hex, but has {len(raw)} bytes",
        hint="make one with: secure_random 32",
    )
