"""The MCP clients that we know: where each keeps its servers, and which it switches off."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from pipe_lang.mcp.wire import Json, as_map


class Client(NamedTuple):
    name: str
    # Its files. ~ is the home folder, and % the one for applications' settings: ~/.config on Linux.
    # Any other is in a project.
    files: tuple[str, ...]


CLAUDE_CODE = Client("Claude Code", (".mcp.json", "~/.claude.json"))
CLAUDE_DESKTOP = Client("Claude Desktop", ("%/Claude/claude_desktop_config.json",))
CLINE = Client(
    "Cline",
    (
        "~/.cline/data/settings/cline_mcp_settings.json",
        "%/Code/User/globalStorage/saoudrizwan.claude-dev/settings/cline_mcp_settings.json",
    ),
)
CODEX = Client("Codex", (".codex/config.toml", "~/.codex/config.toml"))
CURSOR = Client("Cursor", (".cursor/mcp.json", "~/.cursor/mcp.json"))
GEMINI = Client("Gemini CLI", (".gemini/settings.json", "~/.gemini/settings.json"))
OPENCODE = Client(
    "opencode",
    tuple(
        f"{folder}opencode.{ending}"
        for folder in ("", ".opencode/", "~/.config/opencode/")
        for ending in ("json", "jsonc")
    ),
)
VS_CODE = Client(
    "VS Code", (".vscode/mcp.json", "%/Code/User/mcp.json", "%/Code/User/settings.json")
)
WINDSURF = Client("Windsurf", ("~/.codeium/windsurf/mcp_config.json",))
ZED = Client("Zed", (".zed/settings.json", "~/.config/zed/settings.json"))
OTHER = Client("MCP client", ())
CLIENTS = (
    *(CLAUDE_CODE, CLAUDE_DESKTOP, CLINE, CODEX, CURSOR),
    *(GEMINI, OPENCODE, VS_CODE, WINDSURF, ZED),
)
PROJECT_FILES = tuple(name for each in CLIENTS for name in each.files if name[0] not in "~%")

# The keys under which clients keep their servers, as they are written.
_SECTIONS = (
    ("mcpServers",),
    ("servers",),
    ("mcp", "servers"),
    ("mcp.servers",),
    ("settings", "mcp", "servers"),
    ("customizations", "vscode", "mcp", "servers"),
    ("mcp_servers",),
    ("context_servers",),
)


class ToolLists(NamedTuple):
    """Globs for a server's own names of tools. With no `allowed`, all but the disabled run."""

    allowed: list[str] | None
    disabled: list[str]


def at(content: Any, *keys: str) -> Any:
    for key in keys:
        content = as_map(content).get(key)
    return content


def client_of(path: str, content: Json) -> Client:
    """By the file's name, or else by what only one client writes."""
    for client in CLIENTS:
        if any(path.endswith("/" + name.lstrip("~%").lstrip("/")) for name in client.files):
            return client
    mcp = as_map(content.get("mcp"))
    entries = [as_map(each) for each in (*mcp.values(), *as_map(mcp.get("servers")).values())]
    keys = {key for each in as_map(content.get("mcpServers")).values() for key in as_map(each)}
    signs = {
        CODEX: "mcp_servers" in content and path.lower().endswith(".toml"),
        ZED: "context_servers" in content,
        OPENCODE: any(each.get("type") in ("local", "remote") for each in entries),
        GEMINI: {"allowed", "excluded"} & mcp.keys() or {"httpUrl", "trust"} & keys,
        VS_CODE: any(at(content, *each) is not None for each in _SECTIONS[1:6]),
    }
    return next((client for client, sign in signs.items() if sign), OTHER)


def sections(client: Client, content: Json) -> list[tuple[str, ...]]:
    """Where the file may have servers, apart from Claude Code's projects."""
    is_flat = client is OPENCODE and "servers" not in as_map(content.get("mcp"))
    return [*_SECTIONS, *([("mcp",)] if is_flat else [])]


def lists_of_servers(project: str) -> dict[tuple[str, ...], bool]:
    """The keys of lists that switch servers on (true) or off."""
    return {
        ("mcp", "allowed"): True,
        ("mcp", "excluded"): False,
        ("allowMCPServers",): True,
        ("excludeMCPServers",): False,
        ("projects", project, "disabledMcpServers"): False,
    }


def settings_about_servers(content: Json) -> Iterator[tuple[str, ...]]:
    """The keys beside the servers that are read, and so belong in a copy of them."""
    for project in as_map(content.get("projects")) or [""]:
        yield from lists_of_servers(project)
    yield from (("tools",), ("permission",), ("agent", "default_profile"), ("agent", "profiles"))
    for keys in _SECTIONS[1:6]:
        yield (*keys[:-1], keys[-1].replace("servers", "inputs"))


def tool_lists(client: Client, content: Json, server: str) -> ToolLists:
    """What the client's settings say of a server's tools, outside its entry."""
    if client is ZED:
        profile = at(content, "agent", "profiles", str(at(content, "agent", "default_profile")))
        tools = as_map(at(profile, "context_servers", server, "tools"))
        is_open = not profile or at(profile, "enable_all_context_servers") is not False
        on, off = ([name for name in tools if tools[name] is state] for state in (True, False))
        return ToolLists(None if is_open else on, off)
    lists, prefix = ToolLists(None, []), re.sub(r"[^\w-]", "_", server) + "_"
    if client is not OPENCODE:
        return lists
    # Its globs are for SERVER_tool, and the last that matches wins.
    for glob, verdict in (*as_map(at(content, "tools")).items(), *_permissions(content)):
        is_off = verdict in (False, "deny")
        if glob == server or (glob.endswith("*") and fnmatchcase(prefix, glob)):
            lists = ToolLists([] if is_off else None, [])
            continue
        for own in _after(prefix, glob):
            if is_off:
                lists.disabled.append(own)
            else:
                kept = [each for each in lists.disabled if each != own]
                lists = ToolLists(None if lists.allowed is None else [*lists.allowed, own], kept)
    return lists


def _permissions(content: Json) -> list[tuple[str, Any]]:
    return [each for each in as_map(content.get("permission")).items() if type(each[1]) is str]


def _after(prefix: str, glob: str) -> Iterator[str]:
    """The rests of `glob` that are left to match once it has matched `prefix`."""
    for cut in range(1, len(glob)):
        if fnmatchcase(prefix, glob[:cut]):
            yield glob[cut - 1 :] if glob[cut - 1] == "*" else glob[cut:]
