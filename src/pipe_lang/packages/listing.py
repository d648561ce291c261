"""Making a `registry.json` from a folder of modules."""

import os
from typing import Any
from urllib.parse import quote

from pipe_lang.config.config_files import read_config
from pipe_lang.config.whole_files import json_bytes, replace_files
from pipe_lang.core.failures import reported
from pipe_lang.errors import Fault
from pipe_lang.packages.downloads import MAX_MIB
from pipe_lang.packages.manifest import MANIFEST_FILE, MODULE_FILE, Manifest, read_manifest
from pipe_lang.packages.registry import REGISTRY_FILE, entry_of, listed_modules
from pipe_lang.packages.versions import rank


def merge_into_registry(folder: str, base: str) -> list[Manifest]:
    """Gives what it found. Without a `base`, the URLs are relative to the registry's own."""
    path = os.path.join(folder, REGISTRY_FILE)
    content = _old_content(path)
    found = _modules_in(folder)
    # The highest version of a name comes last, and so is its latest.
    for name, version in sorted(found, key=lambda key: rank(key[1])):
        sub, manifest = found[name, version]
        url = f"{quote(os.fsencode(sub))}/{MODULE_FILE}"
        url = f"{base.rstrip('/')}/{url}" if base else url
        old = content["modules"].get(name) or {}
        content["modules"][name] = old | {
            "description": manifest.description,
            "functions": list(manifest.exports),
            "url": url,
            "latest": version,
            "versions": (old.get("versions") or {}) | {version: url},
        }
    content["modules"] = dict(sorted(content["modules"].items()))
    replace_files({path: json_bytes(content)})
    return [manifest for _, manifest in found.values()]


def _old_content(path: str) -> dict[str, Any]:
    if not os.path.lexists(path):
        return {"modules": {}}
    file = read_config(path, "", max_mib=MAX_MIB)
    modules = listed_modules(file)
    for name in modules.content:
        entry_of(modules, name)
    return file.content | {"modules": modules.content}


def _modules_in(folder: str) -> dict[tuple[str, str], tuple[str, Manifest]]:
    """Each one's subfolder and manifest, by name and version."""
    with reported("open", folder or "."):
        names = sorted(os.listdir(folder or "."))
    found: dict[tuple[str, str], tuple[str, Manifest]] = {}
    for sub in names:
        if os.path.isfile(os.path.join(folder, sub, MANIFEST_FILE)):
            manifest = read_manifest(os.path.join(folder, sub))
            other, _ = found.setdefault((manifest.name, manifest.version), (sub, manifest))
            if other != sub:
                raise Fault(f"{other} and {sub} both hold {manifest.name} {manifest.version}")
    return found
