"""Checked reading of the JSON objects in `pipe.json`, `pipe.lock` and `registry.json`."""

from typing import Any

from pipe_lang.config.config_files import ConfigFile
from pipe_lang.errors import Fault
from pipe_lang.packages.versions import NAME, NAME_RULE, VERSION, is_constraint

MAX_MODULES = 200
MAX_URL_LENGTH = 2000


class Fields:
    """The object at `keys`. A field that is null counts as absent, since Go writes those."""

    def __init__(self, file: ConfigFile, *keys: str) -> None:
        self._file = file
        self._keys = keys
        content: Any = file.content
        for key in keys:
            content = (content or {}).get(key)
        if not isinstance(content, dict | None):
            raise file.fault(f"'{_short(keys[-1])}' must be an object, {{...}}", *keys)
        self.content: dict[str, Any] = content or {}

    def fault(self, key: str, problem: str) -> Fault:
        return self._file.fault(f"'{_short(key)}' {problem}", *self._keys, key)

    def inner(self, key: str) -> "Fields":
        return Fields(self._file, *self._keys, key)

    def text(self, key: str, *, required: bool = False) -> str:
        value = self.content.get(key)
        if not isinstance(value, str | None):
            raise self.fault(key, "must be text in quotes")
        if required and not value:
            raise self.fault(key, "is required")
        return value or ""

    def texts(self, key: str) -> tuple[str, ...]:
        value = self.content.get(key)
        if value is None:
            return ()
        if not isinstance(value, list) or not all(isinstance(each, str) for each in value):
            raise self.fault(key, 'must be a list of names, such as ["a", "b"]')
        return tuple(value)

    def version(self, key: str, *, required: bool = False) -> str:
        version = self.text(key, required=required).strip()
        if (version or required) and not VERSION.fullmatch(version):
            raise self.fault(key, f"must be a version such as 1.2.0, not '{_short(version)}'")
        return version

    def url(self, key: str, *, required: bool = False) -> str:
        url = self.text(key, required=required).strip()
        if len(url) > MAX_URL_LENGTH or not url.isprintable():
            raise self.fault(key, "is no usable URL")
        return url

    def check_name(self, key: str) -> None:
        if not NAME.fullmatch(key):
            raise self.fault(key, f"is an invalid module name: use {NAME_RULE}")

    def dependencies(self) -> dict[str, str]:
        listed = self.inner("dependencies")
        if len(listed.content) > MAX_MODULES:
            raise self.fault("dependencies", f"lists more than {MAX_MODULES} modules")
        constraints = {name: listed.text(name).strip() for name in listed.content}
        for name, constraint in constraints.items():
            listed.check_name(name)
            if not is_constraint(constraint):
                cure = "write 1.2.0, ^1.2.0 or *"
                raise listed.fault(
                    name, f"has the unknown constraint '{_short(constraint)}': {cure}"
                )
        return constraints


def _short(text: str) -> str:
    return text if len(text) <= 100 else f"{text[:100]}..."
