"""`pipe.lock`: the exact modules that an install chose. Go Pipe's has no version."""

import hashlib
import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from pipe_lang.config.config_files import read_config
from pipe_lang.config.whole_files import json_bytes
from pipe_lang.errors import Fault
from pipe_lang.packages.fields import Fields

LOCK_FILE = "pipe.lock"
FORMAT_VERSION = 1


class Release(NamedTuple):
    """One version of a module. Its checksum is empty until it has been downloaded or locked."""

    version: str
    url: str
    checksum: str
    dependencies: dict[str, str]


def read_lock(path: str) -> dict[str, Release]:
    if not os.path.lexists(path):
        return {}
    file = read_config(path, "")
    version = file.content.get("version", FORMAT_VERSION)
    if version is True or version not in (FORMAT_VERSION, str(FORMAT_VERSION)):
        problem = f"this Pipe reads lock files up to version {FORMAT_VERSION}; upgrade it"
        raise file.fault(problem, "version")
    if "modules" not in file.content:
        raise file.fault("'modules' is required; delete the file to choose versions afresh")
    modules = Fields(file, "modules")
    return {name: _release(modules, name) for name in modules.content}


def lock_bytes(releases: Mapping[str, Release]) -> bytes:
    modules: dict[str, dict[str, Any]] = {}
    for name, release in sorted(releases.items()):
        modules[name] = release._asdict()
        if needs := modules[name].pop("dependencies"):
            modules[name]["dependencies"] = dict(sorted(needs.items()))
    return json_bytes({"version": FORMAT_VERSION, "modules": modules})


def checksum_of(source: bytes, name: str, locked: Release, lock_path: str, shown_url: str) -> str:
    """Raises Fault if the lock has another."""
    checksum = hashlib.sha256(source).hexdigest()
    if locked.checksum not in ("", checksum):
        raise Fault(
            f"checksum mismatch for {name} {locked.version}: {lock_path} has "
            f"{locked.checksum}, but {shown_url} gives {checksum}. "
            "Nothing was changed; if you trust the new text, delete its entry from the lock"
        )
    return checksum


def _release(modules: Fields, name: str) -> Release:
    modules.check_name(name)
    fields = modules.inner(name)
    checksum = fields.text("checksum", required=True).strip().lower()
    if not re.fullmatch("[0-9a-f]{64}", checksum):
        raise fields.fault("checksum", "must be a SHA-256 in 64 hex digits")
    url = fields.url("url", required=True)
    return Release(fields.version("version"), url, checksum, fields.dependencies())
