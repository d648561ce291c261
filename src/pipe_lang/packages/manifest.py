"""`pipe.json`: what a module is called, and what it needs."""

import os
from typing import NamedTuple

from pipe_lang.config.config_files import ConfigFile, read_config
from pipe_lang.errors import Fault
from pipe_lang.packages.fields import Fields
from pipe_lang.packages.versions import NAME, NAME_RULE

MANIFEST_FILE = "pipe.json"
MODULE_FILE = "module.pipe"


class Manifest(NamedTuple):
    name: str
    version: str
    description: str
    exports: tuple[str, ...]
    dependencies: dict[str, str]


def read_manifest(folder: str) -> Manifest:
    path = os.path.join(folder, MANIFEST_FILE)
    if not os.path.lexists(path):
        raise Fault(f"no {MANIFEST_FILE} in {folder or 'this folder'}; `pipe init` writes one")
    return manifest_of(read_config(path, ""))


def manifest_of(file: ConfigFile) -> Manifest:
    fields = Fields(file)
    if not NAME.fullmatch(name := fields.text("name", required=True)):
        raise fields.fault("name", f"is invalid: use {NAME_RULE}")
    for key in ("author", "license", "pipe"):
        fields.text(key)
    return Manifest(
        name,
        fields.version("version", required=True),
        fields.text("description"),
        fields.texts("exports"),
        fields.dependencies(),
    )
