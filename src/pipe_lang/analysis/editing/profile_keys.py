"""A line of help for each key of a profile."""

from collections.abc import Mapping
from dataclasses import fields
from types import MappingProxyType

from pipe_lang.policy.profile import Profile

KEYS = tuple(each.name for each in fields(Profile) if each.name != "name")

HELP: Mapping[str, str] = MappingProxyType(
    {
        "fs": 'Access to files: `"none"`, `"read-only"`, `"temp-only"` or `"full"`.',
        "read": 'Files and folders that may be read. `fs` then defaults to `"none"`.',
        "write": 'Files and folders that may be written and read. `fs` then defaults to `"none"`.',
        "deny": 'Path globs that beat every grant, such as `"**/.env"`.',
        "protect": 'Path globs that stay read-only inside a write grant, such as `".github"`.',
        "work_dir": "Where `temp-only` keeps its folder. By default the working directory.",
        "network": "Whether the program may connect out.",
        "network_whitelist": "The only targets: `host`, `host:port` or `host/path`.",
        "listen": '`false`, or the addresses that may be bound, such as `["localhost:8080"]`.',
        "exec": "Whether the program may start processes.",
        "exec_whitelist": "The only programs that may be started. Commands then run with no shell.",
        "env": "The only variables that are seen: a map of values, or a list of names to pass on.",
        "secrets": 'Variables whose real values only the listed hosts get: `{TOKEN: ["host"]}`.',
        "inspect_tls": "Whether children's HTTPS passes through the gate even with no secrets.",
        "ai": "Whether the program may call models.",
        "budget": "US dollars that may be spent on models.",
        "prices": 'Dollars for a million tokens: `{"model": {input: 0.5, output: 2}}`.',
        "max_tool_calls": "How many tool calls may be made while the profile is in force.",
        "tools": "Rules for tools: `{allow: [...], ask: [...], deny: [...]}`.",
        "timeout": "Seconds for one command, request, socket read, model call or tool call.",
        "max_seconds": "Seconds in all, from when the profile is entered.",
        "max_memory": 'How much memory may be used, such as `"512M"`.',
        "audit_log": "Whether to keep the audit trail.",
    }
)
