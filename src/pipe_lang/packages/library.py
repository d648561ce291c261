"""How `import` finds a module by its URL, or by its name and version."""

from collections.abc import Sequence
from contextlib import suppress

from pipe_lang.drivers.files.modules import ModuleNotFound, is_url
from pipe_lang.errors import Fault
from pipe_lang.handles import Operator
from pipe_lang.packages.store import Store
from pipe_lang.packages.versions import name_and_version


class InstalledModules:
    """Fits `modules.Library`. It only names paths, which the gate then judges as any other."""

    def __init__(self, operator: Operator) -> None:
        self._operator = operator
        self._store = Store(operator.modules.installed)

    def is_name(self, path: str) -> bool:
        return name_and_version(path) is not None

    def location(self, path: str) -> str | None:
        if is_url(path):
            return self._store.of_url(path)
        name, version = name_and_version(path) or ("", "")
        is_installed = version and version == self._store.installed_version(name)
        return self._store.installed(name) if is_installed else None

    def download(self, path: str, projects: Sequence[str], *, keep: bool) -> tuple[str, bytes]:
        from pipe_lang.packages.fetching import fetch, save
        from pipe_lang.packages.registry import NotListed

        try:
            fetched = fetch(self._operator, "import", path, projects)
        except NotListed as missing:
            raise ModuleNotFound(missing.text) from None
        if keep:
            # With a home that cannot be written, the next run downloads it again.
            with suppress(Fault):
                save(self._operator, "import", fetched)
        return fetched
