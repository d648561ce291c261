"""An image, as the URL that a provider is given."""

import re
from binascii import b2a_base64

from pipe_lang.errors import Fault
from pipe_lang.handles import Task
from pipe_lang.values import Value, type_name

MAX_IMAGE_BYTES = 20 * 1024 * 1024
_SIGNATURES = (
    (rb"\xff\xd8\xff", "jpeg"),
    (rb"\x89PNG\r\n\x1a\n", "png"),
    (rb"GIF8[79]a", "gif"),
    (rb"(?s)RIFF....WEBP", "webp"),
)


def image_url(task: Task, image: Value) -> str:
    if isinstance(image, str):
        if image.lower().startswith(("http://", "https://")):
            return image
        image = task.files.read("ai_vision", image)
    if not isinstance(image, bytes):
        raise Fault(f"image must be a URL, a path or bytes, not {type_name(image)}")
    if len(image) > MAX_IMAGE_BYTES:
        raise Fault(f"the image is larger than {MAX_IMAGE_BYTES // 2**20} MiB; scale it down")
    for signature, kind in _SIGNATURES:
        if re.match(signature, image):
            return f"data:image/{kind};base64,{b2a_base64(image, newline=False).decode()}"
    raise Fault("the image is not a JPEG, PNG, GIF or WebP")
