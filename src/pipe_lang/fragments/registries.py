"""The package registries of `NAME-install`, from the user's own tools. None is named here."""

import glob
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from pipe_lang.config.registries import npm_registries, uv_index, without_credentials
from pipe_lang.fragments.user import Keys, User

_PIP_SETTINGS = ("index-url", "extra-index-url", "trusted-host")
_UV_VARIABLES = ("UV_DEFAULT_INDEX", "UV_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL")


def npm(user: User) -> Keys:
    installed = user.prefixes("npm")
    files = [
        *(f"{folder}/npmrc" for folder in installed[:1]),
        *(f"{folder}/etc/npmrc" for folder in user.prefixes("node")[:1]),
        user.variables.get("NPM_CONFIG_USERCONFIG") or "~/.npmrc",
    ]
    settings = npm_registries(map(user.text, files), user.variables)
    urls = list(settings.values())
    if "npm_config_registry" not in settings:
        definitions = ("node_modules/@npmcli/config/lib/definitions", "lib/utils/config")
        paths = (f"{folder}/{each}/definitions.js" for folder in installed for each in definitions)
        urls += _first(r"\('registry', \{\s*default: '([^']+)'", map(user.text, paths))
    return _keys(user, urls, settings, "set one with `npm config set registry URL`")


def pip(user: User) -> Keys:
    files = [
        *("/etc/xdg/pip/pip.conf", "/etc/pip.conf", "~/.pip/pip.conf"),
        *("~/Library/Application Support/pip/pip.conf", f"{user.config_folder}/pip/pip.conf"),
        user.variables.get("PIP_CONFIG_FILE", os.devnull),
    ]
    import configparser

    saved = configparser.RawConfigParser(strict=False)
    saved.optionxform = lambda optionstr: optionstr.lower().lstrip("-").replace("_", "-")  # type: ignore[method-assign]
    for path in files:
        try:
            saved.read_string(user.text(path))
        except configparser.Error:
            raise ValueError(f"cannot read pip's settings in {path}; correct that file") from None
    settings = {name: user.variables[name] for name in _UV_VARIABLES if user.variables.get(name)}
    if not settings and (index := uv_index(user.text(f"{user.config_folder}/uv/uv.toml"))):
        settings["UV_DEFAULT_INDEX"] = index
    for option in _PIP_SETTINGS:
        name = f"PIP_{option.upper().replace('-', '_')}"
        values = (saved.get(section, option, fallback="") for section in ("install", "global"))
        if value := user.variables.get(name) or next(filter(None, values), ""):
            settings[name] = " ".join(value.split())
    urls = [url for value in settings.values() for url in re.findall(r"https?://\S+", value)]
    pattern = r'(?m)^PyPI = PackageIndex\(\s*"([^"]+)",\s*file_storage_domain="([^"]+)"'
    if usual := _first(pattern, _pip_sources(user)):
        is_replaced = "PIP_INDEX_URL" in settings and host_of(usual[0]) not in map(host_of, urls)
        urls += [] if is_replaced else [usual[0], f"https://{usual[1]}"]
    return _keys(user, urls, settings, "set one with `pip config set global.index-url URL`")


def cargo(user: User) -> Keys:
    """Cargo's default is compiled in, but it keeps each index's own settings under its host."""
    folder = user.path(user.variables.get("CARGO_HOME") or "~/.cargo")
    urls = []
    for path in sorted(glob.glob(f"{glob.escape(folder)}/registry/index/*/config.json")):
        with suppress(ValueError, KeyError, TypeError):
            host = os.path.basename(os.path.dirname(path)).rpartition("-")[0]
            urls += [str(json.loads(user.text(path))["dl"]), f"https://{host}"]
    return _keys(
        user, urls, {}, "run `cargo fetch` once outside the sandbox, in a project of your own"
    )


def go(user: User) -> Keys:
    files = [
        *(f"{top}/{part}go.env" for top in user.prefixes("go")[::-1] for part in ("", "go/")),
        *("~/Library/Application Support/go/env", f"{user.config_folder}/go/env"),
    ]
    names = ("GOPROXY", "GOSUMDB", "GOPRIVATE", "GONOPROXY", "GONOSUMDB")
    saved = dict(re.findall(r"(?m)^(\w+)=(.*\S)", "\n".join(map(user.text, files))))
    settings = {name: it for name in names if (it := user.variables.get(name) or saved.get(name))}
    urls = re.findall(r"https?://[^,|\s]+", settings.get("GOPROXY", ""))
    # It is `NAME[+KEY] [URL]`.
    if urls and (words := settings.get("GOSUMDB", "off").split()) not in ([], ["off"]):
        urls.append(words[1] if words[1:] else f"https://{words[0].partition('+')[0]}")
    return _keys(user, urls, settings, "set one with `go env -w GOPROXY=URL`")


def maven(user: User) -> Keys:
    """Its built-in repository. The child has another home, so it knows of no mirror of yours."""
    patterns = (f"{glob.escape(top)}/lib/maven-model-builder*.jar" for top in user.prefixes("mvn"))
    texts = _members(user, patterns, "org/apache/maven/model/pom-4.0.0.xml")
    return _keys(
        user, _first(r"(?s)<repository>.*?<url>([^<]+)", texts), {}, "put Maven on your PATH"
    )


def _keys(user: User, urls: Iterable[str], settings: Mapping[str, str], cure: str) -> Keys:
    if not (hosts := list(dict.fromkeys(filter(None, map(host_of, urls))))):
        raise ValueError(
            f"finds no package registry in your own settings; {cure}, or include the fragment "
            "without -install and add the registry with `pipe allow --host HOST`"
        )
    return {"network_whitelist": hosts, "env": user.env(without_credentials(settings))}


def host_of(url: str) -> str | None:
    from urllib.parse import urlsplit

    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and (host := parts.hostname) and "$" not in host:
            port = parts.port or (443 if parts.scheme == "https" else 80)
            return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    return None


def _first(pattern: str, texts: Iterable[str]) -> list[str]:
    return next((list(found.groups()) for text in texts if (found := re.search(pattern, text))), [])


def _pip_sources(user: User) -> Iterator[str]:
    """Pip's file of defaults, from each pip that is installed or that Python would install."""
    member = "pip/_internal/models/index.py"
    prefixes = [*user.prefixes("python3"), sys.prefix, sys.base_prefix]
    for prefix in map(glob.escape, prefixes):
        yield from map(user.text, glob.glob(f"{prefix}/lib/python*/*-packages/{member}"))
    import sysconfig

    folders = (f"{sysconfig.get_path('stdlib')}/ensurepip/_bundled", "/usr/share/python-wheels")
    yield from _members(user, (f"{glob.escape(each)}/pip-*.whl" for each in folders), member)


def _members(user: User, patterns: Iterable[str], member: str) -> Iterator[str]:
    import zipfile

    for path in (path for pattern in patterns for path in glob.glob(pattern) if user.owns(path)):
        with suppress(OSError, KeyError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            yield archive.read(member).decode(errors="replace")
