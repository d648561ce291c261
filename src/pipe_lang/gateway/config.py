"""A client's MCP configuration: where in it the servers are, and which project it is for."""

import posixpath
import re
from typing import Any, NamedTuple

from pipe_lang.config.config_files import ConfigFile, read_config
from pipe_lang.core.locations import real_path
from pipe_lang.core.policy.paths import within
from pipe_lang.gateway import clients
from pipe_lang.gateway.clients import Client, at
from pipe_lang.handles import Operator
from pipe_lang.mcp.wire import Json, as_map, maps_in

# Claude Code keeps its history in the same file as its servers.
MAX_MIB = 32
# The key under which a copy that `--setup` made says what it is a copy of.
COPY_KEY = "pipeCopy"
COPY_VERSION = 1
_PROJECT_FILE = re.compile(
    r"(.*?)/(?:\.mcp\.json|\.(?:vscode|cursor|codex|gemini|zed|opencode)/[^/]+"
    r"|opencode\.jsonc?|[^/]+\.code-workspace)"
)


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
    # That of the client's file, also for our copy of it, so that pins and logins carry over.
    real_path: str
    # The project that the file belongs to, or else the working directory.
    workspace: str
    servers: list[Written]
    # VS Code's definitions of `${input:ID}`, by ID.
    inputs: dict[str, Json]
    client: Client
    # Also those that are switched off by a list, or belong to other projects.
    all_servers: list[Written]


def load_config(operator: Operator, path: str) -> Config:
    cwd = operator.environment.cwd
    file = read_config(path, cwd, max_mib=MAX_MIB)
    config = config_in(operator, file)
    if not config.all_servers and COPY_KEY not in file.content:
        sections = clients.sections(config.client, file.content)
        first = next((keys[0] for keys in sections if keys[0] in file.content), "")
        raise file.fault('it names no server under "mcpServers" or the like', first)
    in_projects = all(each.keys[0] == "projects" for each in config.all_servers)
    if in_projects and not config.servers and COPY_KEY not in file.content:
        raise file.fault(f"it names no server for {cwd}; name the project with --cwd")
    # Clients start what these list, unconfined.
    for name in (*clients.PROJECT_FILES, config.real_path, posixpath.join(cwd, path)):
        operator.protected.add(posixpath.join(config.workspace, name))
    return config


def config_in(operator: Operator, file: ConfigFile) -> Config:
    environment, content = operator.environment, file.content
    absolute = posixpath.join(environment.cwd, file.name)
    origin, client = real_path(absolute), clients.client_of(absolute, content)
    workspace = workspace_of(absolute, real_path(environment.home)) or environment.cwd
    # Any other file could claim another's pins and logins in this way.
    if COPY_KEY in content and within(origin, operator.protected.copies.rstrip("/")):
        about = as_map(content[COPY_KEY])
        if about.get("version") != COPY_VERSION or not isinstance(about.get("of"), str):
            raise file.fault("this copy is damaged, or from a newer Pipe", COPY_KEY)
        origin = about["of"]
        client = next((c for c in clients.CLIENTS if c.name == about.get("client")), clients.OTHER)
    sections = clients.sections(client, content)
    everywhere = [each for keys in sections for each in _servers_at(file, keys)]
    if not everywhere and content and all(map(_looks_like_a_server, _unmarked(content).values())):
        everywhere = _servers_at(file._replace(content=_unmarked(content)), ())
    in_projects = [
        each
        for folder in as_map(content.get("projects"))
        for each in _servers_at(file, ("projects", folder, "mcpServers"))
    ]
    project = _project_of(content, environment.cwd)
    here = [*everywhere, *(each for each in in_projects if each.keys[1] == project)]
    servers = {each.name: each for each in here}
    for keys, allows in clients.lists_of_servers(project).items():
        if (names := at(content, *keys)) is None:
            continue
        if not isinstance(names, list):
            raise file.fault(f'"{keys[-1]}" must be a list of names', *keys)
        if names:
            servers = {name: each for name, each in servers.items() if (name in names) == allows}
    inputs = {
        str(each.get("id")): each
        for keys in sections
        for each in maps_in(at(content, *keys[:-1], keys[-1].replace("servers", "inputs")))
    } | {str(each.get("id")): each for each in maps_in(content.get("inputs"))}
    used = list(servers.values())
    return Config(file, origin, workspace, used, inputs, client, [*everywhere, *in_projects])


def _unmarked(content: Json) -> Json:
    return {key: value for key, value in content.items() if key != COPY_KEY}


def _servers_at(file: ConfigFile, keys: tuple[str, ...]) -> list[Written]:
    if (section := at(file.content, *keys)) is None:
        return []
    if not isinstance(section, dict):
        raise file.fault(f'"{keys[-1]}" must map each server\'s name to its entry', *keys)
    # People write a comment as a key where JSON has none.
    named = (name for name in section if not name.startswith(("//", "_comment", "$comment")))
    return [Written(name, (*keys, name), section[name]) for name in named]


def _looks_like_a_server(value: Any) -> bool:
    return bool({"command", "url"} & as_map(value).keys())


def _project_of(content: Json, cwd: str) -> str:
    """The innermost of Claude Code's projects that `cwd` lies in."""
    folders = (each for each in as_map(content.get("projects")) if each.startswith("/"))
    return max((each for each in folders if within(cwd, real_path(each))), key=len, default="")


def workspace_of(path: str, home: str) -> str | None:
    if not (in_project := _PROJECT_FILE.fullmatch(posixpath.normpath(path))):
        return None
    # ~/.cursor/mcp.json and ~/.config/opencode/opencode.json are for every project.
    folder = real_path(in_project[1] or "/")
    return None if folder == home or folder.endswith("/.config/opencode") else folder
