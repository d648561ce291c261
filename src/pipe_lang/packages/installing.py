"""Installing what a `pipe.json` needs. All is fetched and checked before anything is written."""

import os
from collections.abc import Iterator

from pipe_lang.errors import Fault
from pipe_lang.handles import Operator
from pipe_lang.packages.downloads import Downloads
from pipe_lang.packages.lock import LOCK_FILE, Release, checksum_of, lock_bytes, read_lock
from pipe_lang.packages.manifest import Manifest, read_manifest
from pipe_lang.packages.registry import Registry
from pipe_lang.packages.resolution import resolve
from pipe_lang.packages.store import Store
from pipe_lang.packages.versions import allows

MAX_TOTAL_MIB = 64
_EVENT = "module_install"


class Installation:
    def __init__(self, operator: Operator, folder: str) -> None:
        self.lock_path = os.path.join(folder, LOCK_FILE)
        self.notes: list[str] = []
        self._operator = operator
        self._needs = read_manifest(folder).dependencies
        self._locked = read_lock(self.lock_path)
        self._downloads = Downloads(operator, _EVENT)
        self._registry = Registry(self._downloads, operator.environment.of_host)
        self._manifests: dict[str, Manifest | None] = {}

    def run(self) -> dict[str, Release]:
        store = Store(self._operator.modules.installed)
        releases = dict(sorted(resolve(self._needs, self._candidates).items()))
        files: dict[str, bytes] = {}
        for name, release in releases.items():
            source = self._registry.source(release.url)
            releases[name] = self._verified(name, release, source)
            files |= store.installation(name, release.version, source)
            if sum(map(len, files.values())) > MAX_TOTAL_MIB * 2**20:
                raise Fault(f"the modules come to more than {MAX_TOTAL_MIB} MiB")
        # Last, so that a new lock means that its modules are in place.
        files[self.lock_path] = lock_bytes(releases)
        for path in files:
            self._operator.gate.record(_EVENT, f"write {path}")
        store.write(files)
        return releases

    def _candidates(self, name: str, constraint: str) -> Iterator[Release]:
        locked = self._locked.get(name)
        if locked and allows(constraint, locked.version):
            yield locked
        entry = self._registry.entry(name)
        for version in entry.matching(constraint):
            if not locked or version != locked.version:
                url = self._registry.url_of(entry, version)
                if url not in self._manifests:
                    self._manifests[url] = self._registry.manifest_beside(url)
                manifest = self._manifests[url]
                yield Release(version, url, "", manifest.dependencies if manifest else {})

    def _verified(self, name: str, release: Release, source: bytes) -> Release:
        shown_url = self._downloads.shown(release.url)
        checksum = checksum_of(source, name, release, self.lock_path, shown_url)
        stated = self._manifests.get(release.url)
        if stated and release.version not in (stated.version, "latest"):
            self.notes.append(
                f"the registry's {name} {release.version} calls itself {stated.version}"
            )
        return release._replace(checksum=checksum)
