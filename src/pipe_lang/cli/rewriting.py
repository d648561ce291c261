"""Replacing the content of a person's file, and nothing else about it."""

import os

from pipe_lang.core.failures import reported
from pipe_lang.core.locations import holding_folder
from pipe_lang.drivers.files.drafts import replace_content
from pipe_lang.errors import Fault


def rewrite(path: str, data: bytes) -> None:
    real = os.path.realpath(path)
    with reported("write", path):
        if not os.path.isfile(real):
            raise Fault(f"{path} is not a regular file; to format a stream, use `pipe fmt -`")
        with open(os.open(real, os.O_WRONLY), "wb") as file:
            replace_content(file.fileno(), lambda: holding_folder(real), [data], sync=True)
