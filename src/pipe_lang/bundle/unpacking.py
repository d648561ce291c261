"""Running a built program from a private folder that lasts as long as the run."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from pipe_lang.bundle.archive import Bundle
from pipe_lang.core.failures import reported
from pipe_lang.drivers.files.embedded import EmbeddedRequests
from pipe_lang.drivers.files.modules import Packed
from pipe_lang.handles import Operator


@contextmanager
def unpacked(bundle: Bundle) -> Iterator[str]:
    """The real path of the folder."""
    with reported("make", "a temporary folder"):
        temporary = tempfile.TemporaryDirectory(prefix="pipe-", ignore_cleanup_errors=True)
    with temporary:
        folder = os.path.realpath(temporary.name)
        for name, member in bundle.files.items():
            with reported("write", path := os.path.join(folder, name)):
                os.makedirs(os.path.dirname(path), exist_ok=True)
                with open(path, "xb") as file:
                    file.write(member.data)
                os.chmod(path, 0o700 if member.executable else 0o600)
        yield folder


def mount(operator: Operator, bundle: Bundle, folder: str, bundle_path: str) -> None:
    """Before anything has run: have `host` find the sources and embedded files in `folder`."""
    imports: dict[tuple[str | None, str], str] = {}
    for importer, table in bundle.imports.items():
        real = os.path.join(folder, importer)
        for path, name in table.items():
            imports[real, path] = os.path.join(folder, name)
            if importer == bundle.entry:
                imports[None, path] = imports[real, path]
    operator.modules.packed = Packed(folder, imports)
    operator.protected.add(bundle_path)
    if bundle.embedded:
        operator.files.requests = EmbeddedRequests(operator, folder, bundle.embedded)
