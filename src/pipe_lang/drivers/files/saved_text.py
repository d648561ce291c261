"""Text files as people save them: with a byte-order mark, or as Windows' UTF-16."""

from pipe_lang.core.failures import reported
from pipe_lang.errors import Fault
from pipe_lang.values import decode
from pipe_lang.values.byte_order_mark import without_mark

MAX_BYTES = 64 * 1024 * 1024


def saved_text(data: bytes) -> str:
    text = without_mark(decode(data))
    # Left alone, bare carriage returns would make the whole file one line, often one comment.
    return text if "\n" in text else text.replace("\r", "\n")


def read_saved_text(path: str, *, shown_as: str) -> str:
    """Read a file that the operator named. This is no effect of the program's."""
    with reported("open", shown_as), open(path, "rb") as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise Fault(f"{shown_as} is larger than {MAX_BYTES // 2**20} MiB")
    return saved_text(data)
