"""From a builtin's declaration and arguments to its effects, and the policy's verdict on each."""

import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple

from pipe_lang.analysis.known import UNKNOWN, Container, Known, TextStart, is_constant, text_of
from pipe_lang.analysis.profiles import Sandbox
from pipe_lang.api.inspector import Inspector
from pipe_lang.core.policy.file_access import FileAccess
from pipe_lang.core.policy.hosts import ListenRule, Target
from pipe_lang.core.policy.keys.files import granted_roots
from pipe_lang.core.policy.keys.network import granted_hosts, granted_listening
from pipe_lang.core.policy.network_access import Connection, Listening, ModelCall
from pipe_lang.core.policy.process_access import ProcessStart, command_words, forbids_shell
from pipe_lang.core.policy.scope import Chain
from pipe_lang.core.policy.tool_access import ToolCall, is_offered
from pipe_lang.core.policy.tool_rules import Callee
from pipe_lang.errors import PipeError, Refusal
from pipe_lang.runtime.declaration import Declaration, Effect
from pipe_lang.stdlib.tcp import host_and_port
from pipe_lang.values import display

# Of the builtins that concern models, these send no request,
_NO_REQUEST = frozenset(
    {"agent_clear", "swarm_agent", "try_ai_log", "ai_provider", "ai_model", "ai_host"}
    | {"ai_timeout", "ai_set_key", "ai_rate_limit", "ai_cache", "ai_cost", "ai_tokens"}
    | {"ai_cache_hits", "ai_cache_misses"}
)
# and these can succeed even so when every request is refused, or when there is nothing to ask.
_MAY_DO_WITHOUT = frozenset(
    {"redact", "ai_batch", "ai_parallel", "embed_batch", "rerank", "mcp_sample"}
)
_ACTS_ON_THE_LINK = frozenset({"remove_dir", "file_delete", "file_move"})
_URL = re.compile(r"https?://", re.IGNORECASE)
_WHOLE_ORIGIN = re.compile(r"https?://[^/?#\\]+(?=[/?#])", re.IGNORECASE)
_WHOLE_WORD = re.compile(r"\s*[\w./+-]+(?=\s)")


class Act(NamedTuple):
    effect: Effect
    builtin: str
    subject: str = ""
    constant: bool = False


class Verdict(NamedTuple):
    refusal: Refusal
    certain: bool = True


def acts_of(declaration: Declaration, given: Mapping[str, Known]) -> Iterator[Act]:
    """`given` holds the arguments by parameter. A call on a handle adds nothing to its opening."""
    name, effect = declaration.name, declaration.effect

    def act(kind: Effect, value: Known) -> Act:
        return Act(kind, name, *text_of(value))

    if effect in (Effect.FS_READ, Effect.FS_WRITE):
        for parameter in ("path", "source", "target"):
            if parameter in given:
                reads = (name, parameter) == ("file_copy", "source")
                reads |= name == "file_open" and given["mode"] == "r"
                yield act(Effect.FS_READ if reads else effect, given[parameter])
        if name in ("list_dir", "grep") and "path" not in given:
            yield act(effect, ".")
        if name == "glob":
            start = re.split(r"[*?\[]", text_of(given["pattern"])[0])[0]
            yield act(effect, TextStart(start))
    elif effect in (Effect.NET, Effect.LISTEN):
        if "name" in given:
            yield act(effect, _address(given["name"], given.get("port")))
        elif found := given.keys() & {"url", "address", "query"}:
            yield act(effect, UNKNOWN if "query" in found else given[found.pop()])
    elif effect is Effect.EXEC:
        if name == "mcp_use_stdio":
            yield act(effect, command_line([given["command"], *given.get("rest", ())]))
        elif "command" in given:
            yield act(effect, given["command"])
    elif effect is Effect.AI:
        if name not in _NO_REQUEST:
            yield Act(effect, name, constant=True)
        if name == "ai_vision" and not _URL.match(text_of(given["image"])[0]):
            yield act(Effect.FS_READ, given["image"])
    elif name in ("env", "tool_call", "mcp_call", "set_sandbox", "with_sandbox"):
        yield act(effect, given["name"])
    elif effect in (Effect.CONSOLE, Effect.CLOCK, Effect.RANDOM):
        yield Act(effect, name, constant=True)


def verdict_on(act: Act, sandbox: Sandbox, inspector: Inspector) -> Verdict | None:
    if not (chain := sandbox.chain):
        return None
    refusal, certain = None, True
    with suppress(OSError, ValueError, PipeError):
        match act.effect:
            case Effect.FS_READ | Effect.FS_WRITE:
                write = act.effect is Effect.FS_WRITE
                refusal = _of_file(act, chain, inspector, write=write)
                # A further profile could be `temp-only`, and send the path somewhere allowed.
                certain = sandbox.exact or not granted_roots(chain, write=write)
            case Effect.NET:
                refusal = _of_connection(act, chain, inspector)
            case Effect.LISTEN:
                refusal = _of_listening(act, chain)
            case Effect.EXEC:
                refusal = _of_command(act, chain, inspector)
            case Effect.AI:
                refusal = ModelCall("").refusal(chain)
                certain = act.builtin not in _MAY_DO_WITHOUT
            case Effect.TOOL if act.constant and not is_offered(Callee(act.subject), chain):
                refusal = ToolCall(act.subject, Callee(act.subject), {}).refusal(chain)
    return Verdict(refusal, certain) if refusal else None


def _address(host: Known, port: Known) -> Known:
    if port is None or type(host) is not str:
        return host
    start = f"[{host}]:" if ":" in host and not host.startswith("[") else f"{host}:"
    return start + display(port) if is_constant(port) else TextStart(start)


def command_line(arguments: list[Known]) -> Known:
    """Its words end at the map of variables."""
    words = list(takewhile(is_constant, arguments))
    line = shlex.join(map(display, words))
    is_whole = words == arguments or type(arguments[len(words)]) is Container
    return line if is_whole else TextStart(line and f"{line} ")


def _of_file(act: Act, chain: Chain, inspector: Inspector, *, write: bool) -> Refusal | None:
    if act.constant:
        follow = act.builtin not in _ACTS_ON_THE_LINK
        access = inspector.file_access(act.subject, chain, write=write, follow=follow)
        # `hide` leaves folders alone, and one may be made or moved here by then.
        if act.builtin in ("make_dir", "remove_dir", "file_move"):
            access = replace(access, is_folder=True)
        return access.refusal(chain)
    # An image that is not known may be bytes or a URL.
    if granted_roots(chain, write=write) or act.builtin == "ai_vision":
        return None
    refusal = FileAccess(write, f"{act.subject}...", "/").refusal(chain)
    return refusal and Refusal(refusal.reason, f"no path may be {'written' if write else 'read'}")


def _of_connection(act: Act, chain: Chain, inspector: Inspector) -> Refusal | None:
    if act.builtin.startswith("tcp_"):
        if act.constant:
            host, port = host_and_port(act.subject)
            return Connection(act.subject, Target(host or "localhost", port)).refusal(chain)
    elif act.constant:
        connection = inspector.connection(act.subject)
        return connection.refusal(chain) if connection else None
    elif (origin := _WHOLE_ORIGIN.match(act.subject)) and (to := inspector.connection(origin[0])):
        # The rest of the URL may lead to any path that a rule lists.
        paths = [(), *(rule.path for rule in granted_hosts(chain) or ())]
        tries = [replace(to, target=replace(to.target, path=p)).refusal(chain) for p in paths]
        return tries[0] if all(tries) else None
    offline = Chain(entry for entry in chain if entry.profile.network is False)
    return Connection("", Target("", 0)).refusal(offline)


def _of_listening(act: Act, chain: Chain) -> Refusal | None:
    if act.constant:
        host, port = host_and_port(act.subject)
        if act.builtin == "mcp_serve_sse":
            host = host or "127.0.0.1"
        return Listening(ListenRule(host, port)).refusal(chain)
    refusal = Listening(ListenRule("")).refusal(chain) if granted_listening(chain) == [] else None
    return refusal and Refusal(refusal.reason, "add the address to listen to allow it")


def _of_command(act: Act, chain: Chain, inspector: Inspector) -> Refusal | None:
    word = None
    if act.constant and forbids_shell(chain):
        word = (command_words(act.subject) or [""])[0]
    elif first := _WHOLE_WORD.match(act.subject):
        word = first[0].strip()
    if word is None:
        barred = Chain(entry for entry in chain if entry.profile.exec is False)
        return ProcessStart(act.subject, "", None).refusal(barred)
    detail = act.subject if act.constant else f"{act.subject}..."
    program = inspector.surroundings(chain).find_program(word)
    return ProcessStart(detail, word, program).refusal(chain)
