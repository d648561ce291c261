"""Fetching one module, by its URL or its name, for `import` and for `pipe get`."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from pipe_lang.drivers.files.modules import is_url
from pipe_lang.errors import Fault
from pipe_lang.handles import Operator
from pipe_lang.packages.downloads import Downloads
from pipe_lang.packages.lock import LOCK_FILE, Release, checksum_of, read_lock
from pipe_lang.packages.registry import Registry
from pipe_lang.packages.store import Store
from pipe_lang.packages.versions import NAME_RULE, name_and_version


class Fetched(NamedTuple):
    # Where it belongs in the store.
    path: str
    source: bytes


def fetch(operator: Operator, event: str, wanted: str, projects: Sequence[str] = ()) -> Fetched:
    """`wanted` is a URL, `NAME` or `NAME@VERSION`. Nothing is saved.

    The lock in one of the folders `projects` fixes the version and the text, but never the URL.
    """
    downloads, store = Downloads(operator, event), Store(operator.modules.installed)
    if is_url(wanted):
        return Fetched(store.of_url(wanted), downloads.source(wanted))
    if not (named := name_and_version(wanted)):
        raise Fault(f"'{wanted}' is no URL, NAME or NAME@VERSION; a name is {NAME_RULE}")
    name, version = named
    registry = Registry(downloads, operator.environment.of_host)
    lock_path, locked = _locked(name, version, projects)
    entry = registry.entry(name)
    url = registry.url_of(entry, entry.matching(locked.version if locked else version)[0])
    source = registry.source(url)
    if locked:
        checksum_of(source, name, locked, lock_path, downloads.shown(url))
    return Fetched(store.of_name(name, version), source)


def _locked(name: str, version: str, projects: Sequence[str]) -> tuple[str, Release | None]:
    for folder in projects:
        release = read_lock(path := os.path.join(folder, LOCK_FILE)).get(name)
        if release and version in ("", release.version):
            return path, release
    return "", None


def save(operator: Operator, event: str, fetched: Fetched) -> None:
    operator.gate.record(event, f"write {fetched.path}")
    Store(operator.modules.installed).write({fetched.path: fetched.source})
