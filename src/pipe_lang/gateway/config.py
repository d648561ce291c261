"""A client's MCP configuration: where in it the servers are, and which project it is for."""

import posixpath
import re
from typing import Any, NamedTuple

from pipe_lang.config.config_files import ConfigFile, read_config
from pipe_lang.core.locations import real_path
from pipe_lang.core.policy.paths import within
from pipe_lang.handles import Operator
from pipe_lang.mcp.wire import Json, as_map, maps_in

# Claude Code keeps its history in the same file as its servers.
MAX_MIB = 32

# The keys under which clients keep their servers, as they are written.
_SECTIONS = (
    ("mcpServers",),
    ("servers",),
    ("mcp", "servers"),
    ("mcp.servers",),
    ("settings", "mcp", "servers"),
    ("customizations", "vscode", "mcp", "servers"),
    ("mcp_servers",),
)
# Clients start what these list, unconfined.
_CLIENTS_FILES = (".mcp.json", ".cursor/mcp.json", ".vscode/mcp.json")
_PROJECT_FILE = re.compile(r"(.*)/(?:\.mcp\.json|\.(?:vscode|cursor)/[^/]+|[^/]+\.code-workspace)")


class Written(NamedTuple):
    """One server's entry, as the file has it."""

    name: str
    # The nested keys that lead to it.
    keys: tuple[str, ...]
    fields: Any

    @property
    def pinned_as(self) -> str:
        """Two of Claude Code's projects may give one name to different servers."""
        return f"{self.name} in {self.keys[1]}" if self.keys[0] == "projects" else self.name


class Config(NamedTuple):
    file: ConfigFile
    real_path: str
    # The project that the file belongs to, or else the working directory.
    workspace: str
    servers: list[Written]
    # VS Code's definitions of `${input:ID}`, by ID.
    inputs: dict[str, Json]
    # Of servers that are switched off or belong to other projects.
    other_names: frozenset[str] = frozenset()

    @property
    def is_for_vs_code(self) -> bool:
        return any(each.keys[-2:-1] in (("servers",), ("mcp.servers",)) for each in self.servers)


def load_config(operator: Operator, path: str) -> Config:
    cwd = operator.environment.cwd
    file = read_config(path, cwd, max_mib=MAX_MIB)
    operator.protected.add(path)
    project = _project_of(file.content, cwd)
    sections = [*_SECTIONS, *([("projects", project, "mcpServers")] if project else [])]
    servers = {each.name: each for keys in sections for each in _servers_at(file, keys)}
    if not servers and all(map(_looks_like_a_server, file.content.values())):
        servers = {each.name: each for each in _servers_at(file, ())}
    if not servers:
        problem = 'it names no server under "mcpServers" or "servers"'
        if "projects" in file.content:
            problem += f" for {cwd}; name the project with --cwd"
        raise file.fault(problem, next((k[0] for k in sections if k[0] in file.content), ""))
    switched_off = _at(file.content, ("projects", project or "", "disabledMcpServers"))
    for name in switched_off if isinstance(switched_off, list) else ():
        servers.pop(str(name), None)
    inputs = {
        str(each.get("id")): each
        for keys in sections
        for each in maps_in(_at(file.content, (*keys[:-1], keys[-1].replace("servers", "inputs"))))
    } | {str(each.get("id")): each for each in maps_in(file.content.get("inputs"))}
    absolute = posixpath.join(cwd, path)
    workspace = _workspace(absolute, real_path(operator.environment.home)) or cwd
    for name in _CLIENTS_FILES:
        operator.protected.add(posixpath.join(workspace, name))
    return Config(file, real_path(absolute), workspace, list(servers.values()), inputs)


def _at(content: Any, keys: tuple[str, ...]) -> Any:
    for key in keys:
        content = as_map(content).get(key)
    return content


def _servers_at(file: ConfigFile, keys: tuple[str, ...]) -> list[Written]:
    if (section := _at(file.content, keys)) is None:
        return []
    if not isinstance(section, dict):
        raise file.fault(f'"{keys[-1]}" must map each server\'s name to its entry', *keys)
    # People write a comment as a key where JSON has none.
    named = (name for name in section if not name.startswith(("//", "_comment", "$comment")))
    return [Written(name, (*keys, name), section[name]) for name in named]


def _looks_like_a_server(value: Any) -> bool:
    return bool({"command", "url"} & as_map(value).keys())


def _project_of(content: Json, cwd: str) -> str | None:
    """The innermost of Claude Code's projects that `cwd` lies in."""
    folders = (each for each in as_map(content.get("projects")) if each.startswith("/"))
    return max((each for each in folders if within(cwd, real_path(each))), key=len, default=None)


def _workspace(path: str, home: str) -> str | None:
    if not (in_project := _PROJECT_FILE.fullmatch(posixpath.normpath(path))):
        return None
    # ~/.cursor/mcp.json is for every project.
    return None if (folder := real_path(in_project[1] or "/")) == home else folder
