"""Replacing one file in one step: a failure or a crash leaves the old file or the new one."""

import os
from collections.abc import Iterable

from pipe_lang.core.locations import holding_folder
from pipe_lang.drivers.files.drafts import Draft


def replace_file(path: str, pieces: Iterable[bytes], mode: int | None = None) -> None:
    """With no `mode` it is its owner's alone. A link at `path` is not followed. Raises OSError."""
    real = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
    with holding_folder(real) as (folder, name), Draft(folder, 0o600) as draft:
        if mode is not None:
            os.fchmod(draft.descriptor, mode)
        draft.write(pieces, sync=True)
        draft.publish(folder, name)
