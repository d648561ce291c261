"""Children's home folders that last between runs, and putting our own files into a home."""

import hashlib
import os
from contextlib import suppress

from pipe_lang.core.locations import holding_folder
from pipe_lang.core.state import Core
from pipe_lang.drivers.files.protected import ProtectedPaths


def lasting_home(core: Core, name: str, *owner: str) -> str:
    """The home of this name for this project and `owner`, made if need be. Raises OSError."""
    sealed = core.part(ProtectedPaths).sealed
    digest = hashlib.sha256(ascii((name, core.environment.project, owner)).encode()).hexdigest()
    label = "".join(each for each in name if each.isascii() and each.isalnum())[:16]
    home = f"{sealed}homes/{label}-{digest[:20]}"
    os.makedirs(sealed, 0o700, exist_ok=True)
    os.makedirs(home, 0o700, exist_ok=True)
    # A child may have closed it, or opened it to other users.
    os.chmod(home, 0o700)
    return home


def put_file(home: str, name: str, content: bytes) -> None:
    """Replace the file `name` in a home. Raises OSError.

    Children write there, so no link is followed and nothing that exists is opened.
    """
    with holding_folder(f"{home}/{name}", make_folders=True) as (folder, last):
        draft = f".{os.urandom(8).hex()}"
        made = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
        try:
            with open(made, "wb") as file:
                file.write(content)
            os.rename(draft, last, src_dir_fd=folder, dst_dir_fd=folder)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(draft, dir_fd=folder)
