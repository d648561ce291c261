"""`registry.json`, and the registry that `PIPE_REGISTRY` names. Nothing in it is trusted."""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple
from urllib.parse import urljoin, urlsplit

from pipe_lang.config.config_files import ConfigFile
from pipe_lang.errors import Fault
from pipe_lang.packages.downloads import MAX_MIB, Downloads, NotServed
from pipe_lang.packages.fields import Fields
from pipe_lang.packages.manifest import MANIFEST_FILE, Manifest, manifest_of
from pipe_lang.packages.versions import VERSION, allows, highest_first

REGISTRY_FILE = "registry.json"
MAX_VERSIONS = 2000
_VERSIONS_SHOWN = 10
_LOGIN = re.compile(r"\A(https?://)[^/?#]*@")


class NotListed(Fault):
    """The registry has no such module, or no such version of it."""


class Entry(NamedTuple):
    name: str
    description: str
    functions: tuple[str, ...]
    latest: str
    # The URL of each version.
    versions: dict[str, str]

    def matching(self, constraint: str) -> list[str]:
        """The versions that meet it, best first. Raises NotListed if there is none."""
        listed = highest_first(self.versions)
        if not (found := [version for version in listed if allows(constraint, version)]):
            some = ", ".join(listed[:_VERSIONS_SHOWN]) or "none"
            raise NotListed(f"no version of {self.name} matches {constraint or '*'}; it has {some}")
        if not constraint.startswith("^"):
            found.sort(key=lambda version: version != self.latest)
        return found


def listed_modules(file: ConfigFile) -> Fields:
    if "modules" not in file.content:
        raise file.fault("this is no registry, for it has no 'modules'")
    return Fields(file, "modules")


def entry_of(modules: Fields, name: str) -> Entry:
    modules.check_name(name)
    fields = modules.inner(name)
    listed = fields.inner("versions")
    if len(listed.content) > MAX_VERSIONS:
        raise fields.fault("versions", f"lists more than {MAX_VERSIONS}")
    for version in listed.content:
        if not VERSION.fullmatch(version):
            raise listed.fault(version, "is no version such as 1.2.0")
    versions = {version: listed.url(version, required=True) for version in listed.content}
    latest = fields.version("latest") or next(iter(highest_first(versions)), "latest")
    if fallback := fields.url("url"):
        versions.setdefault(latest, fallback)
    return Entry(name, fields.text("description"), fields.texts("functions"), latest, versions)


class Registry:
    """It is fetched once, when first needed."""

    def __init__(self, downloads: Downloads, variables: Mapping[str, str]) -> None:
        self._downloads = downloads
        given = variables.get("PIPE_REGISTRY", "").strip()
        # A login is kept apart from the URLs, which go into the lock file.
        self._address = _LOGIN.sub(r"\1", given)
        self._origin = _origin_of(self._address)
        self._origin_with_login = _origin_of(given)

    @cached_property
    def modules(self) -> Fields:
        address = self._address
        if not self._origin:
            state = "is no http or https URL" if address else "is not set"
            raise Fault(f"PIPE_REGISTRY {state}; set it to the URL of a {REGISTRY_FILE}")
        if not address.endswith(".json") and "?" not in address:
            with suppress(NotServed):
                return self._listed_at(f"{address.rstrip('/')}/{REGISTRY_FILE}")
        return self._listed_at(address)

    def entry(self, name: str) -> Entry:
        if name not in self.modules.content:
            raise NotListed(f"module not found in the registry: {name}; try `pipe search`")
        return entry_of(self.modules, name)

    def url_of(self, entry: Entry, version: str) -> str:
        """A relative URL is taken from the registry's own."""
        with suppress(ValueError):
            if _origin_of(url := urljoin(self._address, entry.versions[version])):
                return url
        raise Fault(f"the registry has no http or https URL for {entry.name} {version}")

    def source(self, url: str) -> bytes:
        return self._downloads.source(self._with_login(url))

    def manifest_beside(self, url: str) -> Manifest | None:
        parts = urlsplit(self._with_login(url))
        beside = parts._replace(path=f"{parts.path.rpartition('/')[0]}/{MANIFEST_FILE}")
        with suppress(NotServed):
            return manifest_of(self._downloads.json(beside.geturl(), max_mib=1))
        return None

    def _listed_at(self, url: str) -> Fields:
        file = self._downloads.json(self._with_login(url), max_mib=MAX_MIB)
        self._address = url
        return listed_modules(file)

    def _with_login(self, url: str) -> str:
        if _origin_of(url) != self._origin:
            return url
        return self._origin_with_login + url.removeprefix(self._origin)


def _origin_of(url: str) -> str:
    return found[0] if (found := re.match(r"https?://[^/?#]+", url)) else ""
