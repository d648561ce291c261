"""The rights that `--setup` proposes for each server, as the text of a profile file.

A fragment is for a known server if its `about` has any of these:

    packages = ["@scope/name"]     # As `npx` or `uvx` is given it, without the version.
    programs = ["name"]            # The command, where it is installed.
    urls = ["https://host/mcp"]    # The address of a remote one, or its start.
    folders = "write"              # What it does with the folders in its arguments. Else "read".
    file_variables = ["NAME"]      # Variables that name a file, whose folder it needs likewise.
    home_variables.NAME = "a.db"   # Unless it is set, it names this file in the server's home.
    url_variables = ["NAME"]       # Variables with the address of a service, whose host it needs.
    ports.postgresql = 5432        # It needs a socket for each such URL in its entry.
    read_only = ["get_*"]          # Globs for the tools that change nothing.
    links = ["url"]                # Arguments by which even those tools reach any host.
"""

import posixpath
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple
from urllib.parse import urlsplit

from pipe_lang.config.operator_profiles import FORMAT_VERSION
from pipe_lang.config.profile_text import as_tables, as_toml
from pipe_lang.core.locations import is_folder, real_path
from pipe_lang.core.policy.hosts import join_authority
from pipe_lang.core.policy.paths import within
from pipe_lang.core.policy.runners import run_of
from pipe_lang.fragments.catalog import Fragment, all_fragments
from pipe_lang.gateway.entries import Entry, Local, Remote
from pipe_lang.mcp.wire import Json
from pipe_lang.values.text import printable

_VERSION = re.compile(r"(?<=.)(?:@|==|[<>~]=?|\[).*")


class Proposal(NamedTuple):
    entry: Entry
    fragment: Fragment | None
    keys: Json
    # Keys that it may need, but that nobody should get unasked.
    optional: Json

    @property
    def text(self) -> str:
        about = "Pipe does not know this server."
        if self.fragment:
            about = f"{self.fragment.about['summary']}\n{self.fragment.trial}"
        table = as_tables({"servers": {self.entry.written.pinned_as: self.keys}})
        return f"\n{_commented(about)}{table}{_commented(as_toml(self.optional))}"


def top_level(default: Json, origin: str) -> str:
    about = (
        f"The rights of the MCP servers from {printable(origin)}.\n"
        "Every server has those at the top. In a [servers.NAME] table, read, write, sockets, env,\n"
        "network_whitelist, secrets and include add to them, and any other key narrows."
    )
    keys = {"version": FORMAT_VERSION, **default, "network": False, "include": ["protect-autorun"]}
    return _commented(about) + as_toml(keys)


def flow_rules(proposals: Mapping[str, Proposal]) -> str:
    """Rules against planted instructions, left for the person to switch on. By tool prefix."""
    allow: list[object] = [{"contained": True}]
    for prefix, each in proposals.items():
        about = each.fragment.about if each.fragment else {}
        for name in (prefix + glob for glob in about.get("read_only", ())):
            allow.append({"name": name, "to": about["links"]} if "links" in about else name)
    advice = (
        "Uncomment the keys below, so that a planted instruction cannot act unasked. Only servers\n"
        "jailed with no way out, and tools that change nothing, then run without a question.\n"
        'In known, list the hosts and addresses that a rule with "to" accepts.\n'
    )
    rules = {"after_untrusted.tools.otherwise": "ask", "after_untrusted.tools.allow": allow}
    return "\n" + _commented(advice + as_toml({"known": [], **rules}))


def proposal(entry: Entry, prefix: str, home: str) -> Proposal:
    fragment = fragment_for(entry.target)
    about = fragment.about if fragment else {}
    keys: Json = {"include": [fragment.name]} if fragment else {}
    optional: Json = {}
    hosts = [str(rule) for secret in entry.secrets.values() for rule in secret.hosts]
    if isinstance(target := entry.target, Remote):
        hosts += _authority(target.url)
    else:
        for folder in dict.fromkeys(_folders(target, about.get("file_variables", []))):
            # An unknown server's argument may be such a folder by chance.
            is_private = within(home, folder) or folder.startswith(f"{home}/.")
            chosen = optional if is_private and not fragment else keys
            chosen.setdefault(about.get("folders", "read"), []).append(folder)
        for name in about.get("url_variables", ()):
            hosts += _authority(target.variables.get(name, ""))
        sockets = [
            address
            for word in (*target.argv, *target.variables.values())
            for scheme, port in about.get("ports", {}).items()
            if word.startswith(f"{scheme}://")
            for address in _authority(word, port)
        ]
        keys |= {"sockets": list(dict.fromkeys(sockets))} if sockets else {}
        if posixpath.basename(target.argv[0]) in ("docker", "podman"):
            optional["unconfined"] = True
    if hosts:
        keys["network_whitelist"] = list(dict.fromkeys(hosts))
    if read_only := about.get("read_only"):
        optional["tools"] = {"allow": [prefix + glob for glob in read_only]}
    return Proposal(entry, fragment, keys, optional)


def fragment_for(target: Local | Remote) -> Fragment | None:
    return next((each for each in all_fragments() if _is_for(each, target)), None)


def _is_for(fragment: Fragment, target: Local | Remote) -> bool:
    about = fragment.about
    if isinstance(target, Remote):
        address = target.url.partition("?")[0] + "/"
        return any(address.startswith(f"{url}/") for url in about.get("urls", ()))
    packages = about.get("packages", ())
    run = run_of(target.argv)
    named = [_VERSION.sub("", word) for word in (run.packages if run else ())]
    if target.argv[1:2] == ("-m",):
        named += (module.replace("_", "-") for module in target.argv[2:3])
    return (
        posixpath.basename(target.argv[0]) in about.get("programs", ())
        or any(word in packages for word in named)
        or any(f"/node_modules/{each}/" in f"/{w}" for each in packages for w in target.argv[1:2])
    )


def _folders(target: Local, file_variables: list[str]) -> Iterator[str]:
    words = [word.partition("=")[2] if word[:1] == "-" else word for word in target.argv[1:]]
    files = (target.variables.get(name, "") for name in file_variables)
    words += [posixpath.dirname(file) for file in files if file.startswith("/")]
    for word in filter(None, words):
        # A grant cannot hold a star, which would look like a glob.
        if is_folder(path := real_path(posixpath.join(target.folder, word))) and "*" not in path:
            yield path


def _authority(url: str, usual_port: int | None = None) -> list[str]:
    try:
        parts = urlsplit(url)
        return [join_authority(parts.hostname, parts.port or usual_port)] if parts.hostname else []
    except ValueError:
        return []


def _commented(text: str) -> str:
    return "".join(f"# {printable(line)}\n" for line in text.splitlines())
