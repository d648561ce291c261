"""Our copy of a client's servers, and moving them between it and the client's file.

Each client's file has a folder in the user's config folder, which no grant reaches:

    servers.json    the servers, under the same keys as in the client's file
    gateway.toml    their rights
    before, after   the client's file with the servers and with the gateway, for `--undo`

Each file is replaced in one step, and the client's last. So whenever the process ends, every
server is in the client's file, or in a copy that the client's file leads to.
"""

import hashlib
import json
import os
import stat
from contextlib import suppress
from typing import Any

from pipe_lang.config.config_files import parse_config
from pipe_lang.config.editing import Keys, edited
from pipe_lang.core.failures import reported
from pipe_lang.drivers.files.drafts import replace_file
from pipe_lang.drivers.files.saved_text import saved_text
from pipe_lang.errors import Fault
from pipe_lang.gateway.client_entry import ENTRY_NAME, section_of
from pipe_lang.gateway.clients import at, lists_of_servers, settings_about_servers
from pipe_lang.gateway.config import COPY_KEY, COPY_VERSION, MAX_MIB, Config, Written, config_in
from pipe_lang.gateway.entries import is_gateway
from pipe_lang.handles import Operator
from pipe_lang.mcp.wire import Json


class Copy:
    """Of the client's file at `path`, whether or not it has been made yet."""

    def __init__(self, operator: Operator, path: str) -> None:
        self._operator = operator
        self._path = os.path.join(operator.environment.cwd, path)
        self.origin = os.path.realpath(self._path)
        if self.origin.startswith(operator.protected.copies):
            raise Fault(f"{path} is Pipe's own copy; name the client's file")
        digest = hashlib.sha256(os.fsencode(self.origin)).hexdigest()[:12]
        self.folder = operator.protected.copies + digest
        self.servers_path = f"{self.folder}/servers.json"
        self.profile_path = f"{self.folder}/gateway.toml"
        # What the servers were refused when they were tried.
        self.trail_path = f"{self.folder}/trials.jsonl"
        self._before, self._after = f"{self.folder}/before", f"{self.folder}/after"

    @property
    def is_in_use(self) -> bool:
        return os.path.exists(self._before)

    @property
    def trial_path(self) -> str:
        """Where servers are tried. A copy that is in use changes only after the user's yes."""
        return f"{self.folder}/trial.json" if self.is_in_use else self.servers_path

    @property
    def project(self) -> str | None:
        """The folder that it was set up for."""
        folder = at(self._copied().file.content, COPY_KEY, "project") if self.is_in_use else None
        return folder if isinstance(folder, str) else None

    @property
    def servers(self) -> list[Written]:
        """Those that have left the client's file."""
        return self._copied().all_servers if self.is_in_use else []

    @property
    def profile(self) -> str:
        return saved_text(_read(self.profile_path)) if os.path.exists(self.profile_path) else ""

    def own_entries(self, config: Config) -> list[Written]:
        """The entries of the client's file that start the gateway on this copy."""
        gateways = filter(is_gateway, config.all_servers)
        mark = f"/{os.path.basename(self.folder)}/servers.json"
        return [each for each in gateways if mark in json.dumps(each.fields, default=str)]

    def save_profile(self, text: str) -> None:
        self._write(self.profile_path, text.encode())

    def save_servers(
        self, path: str, config: Config, project: str, servers: list[Written]
    ) -> Config:
        about = {"version": COPY_VERSION, "of": self.origin, "client": config.client.name}
        # So that a table for one that has stayed behind is not taken for a slip.
        names = sorted(each.pinned_as for each in config.all_servers)
        content: Json = {COPY_KEY: about | {"project": project, "names": names}}
        for keys in settings_about_servers(config.file.content):
            if (value := at(config.file.content, *keys)) is not None:
                _put(content, keys, value)
        for each in servers:
            _put(content, each.keys, each.fields)
        data = json.dumps(content, indent=2, default=str).encode() + b"\n"
        self._write(path, data)
        return self._parsed(path, data)

    def end_trial(self) -> None:
        with suppress(OSError):
            os.unlink(f"{self.folder}/trial.json")

    def take_over(self, moved: list[Written], entry: Json) -> str:
        """Replace these servers by the gateway's entry, and give its name."""
        # Read again, since clients write to their files while they run.
        config = self._parsed(self._path, data := _read(self._path))
        if changed := [each.name for each in moved if each not in config.all_servers]:
            raise Fault(f"the entry '{changed[0]}' has changed meanwhile; run --setup again")
        changes: dict[Keys, Any] = dict.fromkeys(each.keys for each in moved)
        if own := self.own_entries(config):
            keys = own[0].keys
            entry = _updated(own[0].fields, entry)
        else:
            name = ENTRY_NAME
            while any(each.name == name for each in config.all_servers):
                name += "-gateway"
            keys = (*section_of(config), name)
        if not own or entry != own[0].fields:
            changes[keys] = entry
        for place, names in _allow_lists(config).items():
            changes |= {} if keys[-1] in names else {place: [*names, keys[-1]]}
        after = edited(self._path, data, changes)
        self._write(self._before, self._restored(config, data, moved) if own else data)
        self._write(self._after, after)
        self._replace_original(after)
        return keys[-1]

    def undo(self) -> list[Written]:
        """Put the servers back, and give them. The profile is kept, since it is the user's work."""
        if not self.is_in_use:
            raise Fault(f"{self.origin} has not been set up, so there is nothing to undo")
        servers, data = self.servers, _read(self._path)
        self._replace_original(self._restored(self._parsed(self._path, data), data))
        for path in (self._before, self._after, self.servers_path):
            with reported("remove", path), suppress(FileNotFoundError):
                os.unlink(path)
        return servers

    def _restored(self, config: Config, data: bytes, staying: list[Written] | None = None) -> bytes:
        """The client's file with the copy's servers in the gateway's place."""
        before = _read(self._before) if self.is_in_use else b""
        servers = [each for each in self._copied().all_servers if each not in (staying or ())]
        if before and os.path.exists(self._after) and data == _read(self._after):
            earlier = self._parsed(self._path, before).all_servers
            if all(each in earlier for each in servers):
                return before
        own = self.own_entries(config)
        changes: dict[Keys, Any] = dict.fromkeys(each.keys for each in own)
        # An entry that has been written into the client's file since is the newer one.
        present = {each.keys for each in config.all_servers}
        changes |= {each.keys: each.fields for each in servers if each.keys not in present}
        for place, names in _allow_lists(config).items():
            kept = [name for name in names if name not in [each.name for each in own]]
            changes |= {place: kept} if kept and kept != names else {}
        return edited(self._path, data, changes, before)

    def _copied(self) -> Config:
        return self._parsed(self.servers_path, _read(self.servers_path))

    def _parsed(self, path: str, data: bytes) -> Config:
        return config_in(self._operator, parse_config(path, saved_text(data), max_mib=MAX_MIB))

    def _write(self, path: str, data: bytes) -> None:
        with reported("write", path):
            os.makedirs(self.folder, 0o700, exist_ok=True)
            replace_file(path, [data])

    def _replace_original(self, data: bytes) -> None:
        if not os.access(self.origin, os.W_OK):
            raise Fault(f"{self.origin} is read-only, so it was not changed")
        with reported("write", self.origin):
            replace_file(self.origin, [data], stat.S_IMODE(os.stat(self.origin).st_mode))


def _updated(old: Json, new: Json) -> Json:
    """What the user has added to the gateway's entry stays, also among its arguments."""
    entry = old | new | {key: old[key] for key in ("args",) if key in old}
    if isinstance(old.get("command"), list):
        entry["command"] = [new["command"][0], *old["command"][1:]]
    for key in old.keys() & new.keys() & {"env", "environment", "env_vars"}:
        if isinstance(old[key], dict):
            entry[key] = new[key] | old[key]
        elif isinstance(old[key], list):
            entry[key] = [*old[key], *(name for name in new[key] if name not in old[key])]
    return entry


def _allow_lists(config: Config) -> dict[Keys, list[Any]]:
    """Gemini CLI starts only the servers that such a list names."""
    places = (keys for keys, allows in lists_of_servers("").items() if allows)
    return {keys: names for keys in places if (names := at(config.file.content, *keys))}


def _put(content: Json, keys: Keys, value: Any) -> None:
    for key in keys[:-1]:
        content = content.setdefault(key, {})
    content[keys[-1]] = value


def _read(path: str) -> bytes:
    with reported("open", path), open(path, "rb") as file:
        return file.read()
