"""From a server's entry, as any client writes it, to what is to be started or reached.

No message here shows a value: any of them may be a token.
"""

import difflib
import posixpath
import re
import shlex
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from pipe_lang.config.env_files import read_env_file
from pipe_lang.config.operator_profiles import is_profile_file, load_profile
from pipe_lang.core.locations import is_folder, real_path
from pipe_lang.core.policy.keys.environment import secret_hosts
from pipe_lang.core.policy.profile import BadKey, Profile
from pipe_lang.core.policy.secrets import Secret, Secrets
from pipe_lang.errors import Fault, PipeError
from pipe_lang.gateway.clients import ToolLists, tool_lists
from pipe_lang.gateway.config import Config, Written
from pipe_lang.gateway.references import References
from pipe_lang.handles import Operator
from pipe_lang.mcp.wire import as_map

PROFILE_KEY = "sandboxProfile"
SECRETS_KEY = "secrets"
_URL_KEYS = ("url", "serverUrl", "httpUrl")
_REMOTE_TYPES = ("http", "streamablehttp", "sse", "remote")
# The keys with which some clients hold a server's tools back.
_TOOL_LIST = re.compile(r"(?:(enabled|include|allowed)|disabled|exclude)_?tools", re.IGNORECASE)
_READ = (
    *("type", "transportType", "command", "args", "env", "environment", "env_vars", "envFile"),
    *("cwd", "headers", "http_headers", "env_http_headers", "bearer_token_env_var"),
    *("enabled", "disabled", SECRETS_KEY, *_URL_KEYS),
)
# These say how the client shows, waits for or approves a server, and now apply to the gateway.
_THE_CLIENTS_OWN = (
    *("name", "description", "version", "gallery", "source", "timeout", "required", "trust"),
    *("startup_timeout_sec", "startup_timeout_ms", "tool_timeout_sec", "autoApprove"),
    *("alwaysAllow", "sandbox", "sandboxEnabled"),
)
_GATEWAY = re.compile(r"""(?:^|[\s/"'])pipe(?:[-_]lang\S*)?["']?\s+gateway(?:\s|$)""")


class Local(NamedTuple):
    argv: tuple[str, ...]
    variables: dict[str, str]
    folder: str


class Remote(NamedTuple):
    url: str
    headers: dict[str, str]


class Entry(NamedTuple):
    written: Written
    target: Local | Remote
    profile: Profile | None
    # Those of its variables that it sees only as placeholders.
    secrets: Secrets
    tools: ToolLists


class Entries(NamedTuple):
    usable: list[Entry]
    # Why each of the others cannot be used. A disabled entry is in neither list.
    faults: dict[str, str]
    notes: list[str]
    # Every `envFile` and `${file:...}`, also those of entries that are not used.
    env_files: list[str]


def read_entries(
    operator: Operator, config: Config, secrets: Mapping[str, Secrets], *, confined: bool = True
) -> Entries:
    """`secrets` are those that the operator's profile states for single servers.

    If `confined`, an entry's own profile follows the operator's, or the default one.
    """
    entries = Entries([], {}, [], [])
    for written in config.servers:
        try:
            _Reader(operator, config, written, entries, confined).read(
                secrets.get(written.name, {})
            )
        except PipeError as error:
            entries.faults[written.name] = error.text
    return entries


class _Reader:
    def __init__(
        self, operator: Operator, config: Config, written: Written, entries: Entries, confined: bool
    ) -> None:
        self._confined = confined
        self._operator = operator
        self._config = config
        self._written = written
        self._fields = {k: v for k, v in as_map(written.fields).items() if v is not None}
        if isinstance(nested := self._fields.get("command"), dict) and "path" in nested:
            # Zed's older form.
            self._fields |= {"command" if k == "path" else k: v for k, v in nested.items() if v}
        self._entries = entries
        self._references = References(config, operator.environment, operator.sandbox.ceilings.chain)

    def read(self, of_table: Secrets) -> None:
        env_file = self._env_file()
        if self._flag("disabled") is True or self._flag("enabled") is False:
            return
        if is_gateway(self._written):
            self._note("it is a gateway itself, so it is left out")
            return
        try:
            target = self._target(env_file)
        finally:
            for name, value in self._references.taken.items():
                self._operator.masker.add_variable(name, value)
            for path in self._references.files:
                self._operator.protected.add(path)
                self._entries.env_files.append(path)
        profile = self._profile()
        secrets = self._secrets(target, {**of_table, **((profile and profile.secrets) or {})})
        if isinstance(target, Local):
            for name, secret in secrets.items():
                target.variables[name] = secret.placeholder or ""
        self._entries.usable.append(Entry(self._written, target, profile, secrets, self._tools()))
        for name in sorted(self._references.unset):
            self._note(f"the variable {name} is not set, so it counts as empty")
        for key, value in self._fields.items():
            is_known = key in (*_READ, *_THE_CLIENTS_OWN) or key.startswith(("//", "_", "$"))
            if value and not (is_known or _TOOL_LIST.fullmatch(key) or self._names_a_profile(key)):
                self._note(f'the key "{key}" is not understood, and has no effect')

    def _tools(self) -> ToolLists:
        config = self._config
        allowed, disabled = tool_lists(config.client, config.file.content, self._written.name)
        for key, names in self._fields.items():
            if not (kind := _TOOL_LIST.fullmatch(key)):
                continue
            if not isinstance(names, list) or not all(isinstance(each, str) for each in names):
                raise self._fault(f'"{key}" must be a list of the names of tools', key)
            # Gemini CLI also takes `name(arguments)`.
            globs = [name.partition("(")[0].strip() for name in names]
            if not kind[1]:
                disabled = [*disabled, *globs]
            else:
                allowed = [each for each in globs if allowed is None or each in allowed]
        return ToolLists(allowed, disabled)

    def _target(self, env_file: str | None) -> Local | Remote:
        kind = re.sub(
            r"[-_ ]", "", str(self._fields.get("type", self._fields.get("transportType", "")))
        ).lower()
        url_key = next((key for key in _URL_KEYS if self._fields.get(key)), None)
        if kind not in ("", "stdio", "local", *_REMOTE_TYPES):
            raise self._fault('"type" must be "stdio", "http" or "sse"', "type")
        if self._fields.get("command") and not (url_key and kind in _REMOTE_TYPES):
            return self._local(env_file)
        if url_key:
            return self._remote(url_key)
        if "settings" in self._fields:
            raise self._fault("it belongs to an extension, which only the client can start")
        raise self._fault('it needs a "command" or a "url"')

    def _local(self, env_file: str | None) -> Local:
        with self._reading("envFile"):
            variables = read_env_file(env_file) if env_file else {}
        with self._reading("env_vars"):
            if not isinstance(passed := self._fields.get("env_vars", []), list):
                raise ValueError("it must be a list of names")
            for name in (_text(as_map(each).get("name", each)) for each in passed):
                if (value := self._references.variable(name)) is not None:
                    variables[name] = value
        variables |= self._texts("environment") | self._texts("env")
        for name, value in variables.items():
            self._operator.masker.add_variable(name, value)
        with self._reading("cwd"):
            folder = real_path(self._path(self._fields.get("cwd") or ".", self._config.workspace))
            if not is_folder(folder):
                raise ValueError("there is no such folder")
        with self._reading("args"):
            written = self._fields.get("args", [])
            if not isinstance(written, list | str):
                raise ValueError("it must be a list of strings")
            words = _split(written) if isinstance(written, str) else written
            arguments = [self._word(word, variables) for word in words]
        with self._reading("command"):
            command = self._command(variables, folder)
        return Local((*command, *arguments), variables, folder)

    def _command(self, variables: dict[str, str], folder: str) -> list[str]:
        environment = self._operator.environment

        def located(word: str) -> str:
            if "/" in word:
                return posixpath.join(folder, word)
            # People set PATH because a desktop client does not have their shell's.
            own = (each for each in variables.get("PATH", "").split(":") if each.startswith("/"))
            found = (environment.find_program(f"{each}/{word}") for each in own)
            return next(filter(None, found), word)

        written = self._fields["command"]
        if not isinstance(written, list):
            # Cursor takes a whole command line here, and a program's path may have spaces.
            if environment.find_program(whole := located(self._word(written).strip())):
                return [whole]
            written = _split(_text(written)) or [""]
        program, *arguments = (self._word(word, variables) for word in written)
        return [located(program), *arguments]

    def _remote(self, key: str) -> Remote:
        # A token that was copied from a web page often brings a no-break space along.
        written = self._texts("http_headers") | self._texts("headers") | self._headers_of_codex()
        headers = {name: value.replace("\xa0", " ").strip() for name, value in written.items()}
        for name, value in headers.items():
            self._operator.masker.add_variable(name, value)
        with self._reading(key):
            url = self._references.expanded(_text(self._fields[key])).strip()
            if not re.match(r"https?://[^/?#]", url, re.IGNORECASE):
                raise ValueError("it must start with http:// or https://")
        return Remote(url, headers)

    def _headers_of_codex(self) -> dict[str, str]:
        named = self._texts("env_http_headers").items()
        headers = {header: v for header, name in named if (v := self._references.variable(name))}
        if name := self._fields.get("bearer_token_env_var"):
            with self._reading("bearer_token_env_var"):
                if not (token := self._references.variable(_text(name))):
                    raise ValueError("the variable that it names is not set")
            headers["Authorization"] = f"Bearer {token}"
        return headers

    def _secrets(self, target: Local | Remote, stated: Secrets) -> Secrets:
        for key in self._fields.keys() - {SECRETS_KEY}:
            # Ignoring a misspelt one would hand the server the real value.
            if difflib.get_close_matches(key.lower(), [SECRETS_KEY], cutoff=0.8):
                raise self._fault(f'unknown key "{key}"; did you mean "{SECRETS_KEY}"?', key)
        marked = self._fields.get(SECRETS_KEY, {})
        if not isinstance(marked, dict):
            problem = f'"{SECRETS_KEY}" must map names in "env" to lists of hosts'
            raise self._fault(problem, SECRETS_KEY)
        if isinstance(target, Remote):
            if marked:
                self._note(f'"{SECRETS_KEY}" is not read: "headers" reach no host but its own')
            return {}
        hosts = {name: secret.hosts for name, secret in stated.items() if name in target.variables}
        secrets = {}
        for name in {**hosts, **marked}:
            with self._reading(*([SECRETS_KEY, name] if name in marked else ["env", name])):
                if name not in target.variables:
                    raise ValueError('it is marked as a secret, but "env" has no such name')
                listed = secret_hosts(marked[name]) if name in marked else hosts[name]
                placeholder = self._operator.environment.vault.keep(name, target.variables[name])
            secrets[name] = Secret(placeholder, listed)
        return secrets

    def _env_file(self) -> str | None:
        if not self._fields.get("envFile"):
            return None
        with self._reading("envFile"):
            path = self._path(self._fields["envFile"], self._config.workspace)
        self._operator.protected.add(path)
        self._entries.env_files.append(path)
        return path

    def _profile(self) -> Profile | None:
        keys = [key for key in self._fields if self._names_a_profile(key)]
        if not keys:
            return None
        if len(keys) > 1:
            raise self._fault("it names more than one profile", keys[1])
        source = self._fields[keys[0]]
        if isinstance(source, dict):
            try:
                return self._operator.sandbox.parse(
                    self._written.name, source, is_later=self._confined
                )
            except BadKey as bad:
                raise self._fault(bad.text, keys[0], bad.key) from None
        with self._reading(keys[0]):
            if not isinstance(source, str):
                raise ValueError("it must be a preset, a .json or .toml file, or a map of keys")
            if is_profile_file(source):
                source = self._path(source, posixpath.dirname(self._config.real_path))
            profile = load_profile(self._operator, source, is_later=self._confined)
            if profile.roster:
                raise ValueError("only the operator's profile can state callers")
            return profile

    def _names_a_profile(self, key: str) -> bool:
        """Other keys belong to the clients. A misspelt one of ours must not pass for such a key."""
        plain, ours = re.sub(r"[-_ ]", "", key).lower(), [PROFILE_KEY.lower(), "profile"]
        if plain in ours or (plain == "sandbox" and isinstance(self._fields[key], str)):
            return True
        if plain in ("sandbox", "sandboxenabled"):
            self._note(f'"{key}" is not read; narrow this server with "{PROFILE_KEY}"')
        elif difflib.get_close_matches(plain, ours, cutoff=0.8):
            raise self._fault(f'unknown key "{key}"; did you mean "{PROFILE_KEY}"?', key)
        return False

    def _flag(self, key: str) -> bool | None:
        if key not in self._fields:
            return None
        if (word := str(self._fields[key]).strip().lower()) not in ("true", "false", "1", "0"):
            raise self._fault(f'"{key}" must be true or false', key)
        return word in ("true", "1")

    def _texts(self, key: str) -> dict[str, str]:
        if not isinstance(written := self._fields.get(key) or {}, dict):
            raise self._fault(f'"{key}" must map names to values', key)
        texts = {}
        for name, value in written.items():
            with self._reading(key, name):
                if value is not None:
                    texts[name] = self._references.expanded(_text(value))
        return texts

    def _word(self, written: Any, own: Collection[str] = ()) -> str:
        return self._references.with_home(self._references.expanded(_text(written), own))

    def _path(self, written: Any, base: str) -> str:
        return posixpath.join(base, self._word(written))

    @contextmanager
    def _reading(self, *keys: str) -> Iterator[None]:
        try:
            yield
        except (ValueError, Fault) as problem:
            raise self._fault(f'"{keys[-1]}": {problem}', *keys) from None

    def _fault(self, problem: str, *keys: str) -> Fault:
        return entry_fault(self._config, self._written, problem, *keys)

    def _note(self, text: str) -> None:
        self._entries.notes.append(f"server '{self._written.name}': {text}")


def is_gateway(written: Written) -> bool:
    fields = as_map(written.fields)
    return bool(_GATEWAY.search(f"{_joined(fields.get('command'))} {_joined(fields.get('args'))}"))


def entry_fault(config: Config, written: Written, problem: str, *keys: str) -> Fault:
    problem = f"server '{written.name}' is left out: {problem}"
    return config.file.fault(problem, *written.keys, *keys)


def _text(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str | int | float):
        raise ValueError("a value must be a string")
    if re.search("[\0\ud800-\udc7f\udd00-\udfff]", text := str(value)):
        raise ValueError("a value cannot hold NUL or half a character")
    return text


def _split(line: str) -> list[str]:
    try:
        return shlex.split(line)
    except ValueError:
        raise ValueError("it has an unclosed quote") from None


def _joined(words: Any) -> str:
    return " ".join(map(str, words)) if isinstance(words, list) else str(words)
