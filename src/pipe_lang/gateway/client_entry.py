"""The entry that makes a client start the gateway, in that client's format."""

import json
from collections.abc import Mapping, Sequence

from pipe_lang.config.profile_text import as_tables
from pipe_lang.core.environment import LEDGER_VARIABLE
from pipe_lang.gateway.clients import CLINE, CODEX, CURSOR, GEMINI, OPENCODE, VS_CODE, WINDSURF, at
from pipe_lang.gateway.config import Config
from pipe_lang.gateway.references import input_variable, inputs_in, variables_in
from pipe_lang.gateway.serving import TOKEN_VARIABLE
from pipe_lang.mcp.wire import Json

ENTRY_NAME = "pipe"
# Codex and opencode give up on a server after 10 and 5 s, and one server may need longer.
_START_SECONDS = 60
# They say where the pins and our copies are, and a client may not pass them on.
_OUR_FOLDERS = ("XDG_CONFIG_HOME", "XDG_STATE_HOME")


def section_of(config: Config) -> tuple[str, ...]:
    """The keys under which the gateway's entry belongs."""
    shared = (each.keys[:-1] for each in config.all_servers if each.keys[0] != "projects")
    return next(shared, ("mcpServers",))


def stdio_entry(config: Config, argv: Sequence[str], of_host: Mapping[str, str]) -> Json:
    """Of the configuration it holds only the names of what the client must pass on or ask for."""
    client, needed = config.client, variables_in(config)
    if LEDGER_VARIABLE in of_host and not any(word.startswith("--ledger=") for word in argv):
        # Or the gateway would count its quotas afresh, in SQLite.
        needed = [*needed, LEDGER_VARIABLE]
    variables = {name: of_host[name] for name in _OUR_FOLDERS if name in of_host}
    variables |= {input_variable(name): f"${{input:{name}}}" for name in _asked(config)}
    if client is OPENCODE:
        entry: Json = {"type": "local", "command": list(argv)}
        entry |= {"timeout": _START_SECONDS * 1000} if section_of(config) == ("mcp",) else {}
        return entry | ({"environment": variables} if variables else {})
    entry = {"type": "stdio"} if client is VS_CODE else {}
    entry |= {"command": argv[0], "args": list(argv[1:])}
    if client is CODEX:
        entry |= {"env_vars": needed} if needed else {}
        entry |= {"startup_timeout_sec": _START_SECONDS}
        limits = (at(each.fields, "tool_timeout_sec") for each in config.servers)
        if longest := max((n for n in limits if isinstance(n, int | float)), default=None):
            entry["tool_timeout_sec"] = longest
    elif client in (GEMINI, CLINE, CURSOR, WINDSURF):
        # These pass only some of their own variables to a server.
        start = "" if client is GEMINI else "env:"
        variables |= {name: f"${{{start}{name}}}" for name in needed}
    return entry | ({"env": variables} if variables else {})


def http_entry(config: Config, authority: str, *, has_token: bool) -> Json:
    client, url = config.client, f"http://{authority}/mcp"
    if client is CODEX:
        return {"url": url} | ({"bearer_token_env_var": TOKEN_VARIABLE} if has_token else {})
    addresses: dict[object, Json] = {
        GEMINI: {"httpUrl": url},
        WINDSURF: {"serverUrl": url},
        OPENCODE: {"type": "remote", "url": url},
    }
    entry = addresses.get(client, {"type": "http", "url": url})
    if has_token:
        kind = "env:" if client in (VS_CODE, CURSOR, WINDSURF, OPENCODE) else ""
        sign = "" if client is OPENCODE else "$"
        entry["headers"] = {"Authorization": f"Bearer {sign}{{{kind}{TOKEN_VARIABLE}}}"}
    return entry


def as_file(config: Config, entry: Json) -> str:
    """What `--print-config` shows."""
    content: Json = {ENTRY_NAME: entry}
    keys = ("servers",) if config.client is VS_CODE else section_of(config) or ("mcpServers",)
    for key in reversed(keys):
        content = {key: content}
    if config.client is CODEX:
        return as_tables(content)
    if "command" in entry and (asked := _asked(config)):
        blank = {"type": "promptString", "password": True}
        content["inputs"] = [config.inputs.get(name) or {"id": name, **blank} for name in asked]
    return json.dumps(content, indent=2, default=str) + "\n"


def _asked(config: Config) -> list[str]:
    """The inputs that VS Code must ask for."""
    used = inputs_in(json.dumps([each.fields for each in config.servers], default=str))
    names = dict.fromkeys(used if config.client is VS_CODE else ())
    return [name for name in names if "default" not in config.inputs.get(name, {})]
