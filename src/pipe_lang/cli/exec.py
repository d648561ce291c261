"""`pipe exec`: any command under a profile, with the streams and status of the plain command."""

import gc
import os
import select
import shlex
import signal
import time
from contextlib import ExitStack, closing, suppress

from pipe_lang.api.operator import new_operator
from pipe_lang.cli.exec_streams import Streams, fill_closed_streams
from pipe_lang.cli.exec_terminal import TerminalRelay, relay_for_our_terminal
from pipe_lang.cli.flags import WITH_VALUE, Flags, UsageError, own_values, parse_flags
from pipe_lang.cli.output import write
from pipe_lang.cli.session import report_last_hash, write_error
from pipe_lang.cli.signals import TIMEOUT_STATUS
from pipe_lang.core.failures import os_text
from pipe_lang.drivers.spend.usage import Usage
from pipe_lang.errors import Fault, PipeError
from pipe_lang.handles import Operator, Options
from pipe_lang.jail.processes import Child, Processes
from pipe_lang.records import NamedTuple, replace
from pipe_lang.values.text import printable

HELP = """\
Usage: pipe exec [flags] [--] COMMAND [ARG...]

Runs a command, with no shell, in the jail of a profile. Its streams, terminal and status are those
of the plain command. At the end Pipe lists what was refused.

  --sandbox-profile NAME   a preset or a .json or .toml file; repeat it to form a chain.
                           Without it, the command may write the project and has no network
  --include NAME[,NAME]    add fragments to the first profile; see pipe fragments
  --budget USD             the most that its model calls may cost
  --print-profile          print the first profile as a file, and run nothing
  --audit-file PATH, --ledger URL, --timeout SECONDS, --unconfined-children
                           as in pipe --help

The status is the command's own, or 128 + N if signal N ended it, 127 if it is not found,
126 if it cannot be run, 125 if Pipe failed, and 124 after a timeout.
"""

OWN_FAILURE, CANNOT_RUN, NOT_FOUND = 125, 126, 127
_WITH_VALUE = (
    "--include",
    "--budget",
)
_SWITCHES = ("--print-profile",)
_SHARED_SWITCHES = {"--unconfined-children", "-h", "--help"}
_LONGEST_WAIT_SECONDS = 3600.0
_PASSED_ON = (
    *(signal.SIGINT, signal.SIGTERM, signal.SIGHUP),
    *(signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2),
)
# These say how to draw, and hold nothing private.
_DISPLAY_VARIABLES = (
    *("TERM", "COLORTERM", "TERM_PROGRAM", "TERM_PROGRAM_VERSION", "COLORFGBG", "VTE_VERSION"),
    *("NO_COLOR", "FORCE_COLOR", "CLICOLOR", "CLICOLOR_FORCE", "COLUMNS", "LINES"),
)


class Request(NamedTuple):
    flags: Flags
    includes: list[str]
    # Those of `_SWITCHES` that were given.
    switches: set[str]
    command: list[str]
    # 0 is none.
    budget: float


def parse(words: list[str]) -> Request:
    end = 0
    while end < len(words) and words[end].startswith("-") and words[end] != "--":
        end += 2 if words[end] in (*WITH_VALUE, *_WITH_VALUE) else 1
    command = words[end + 1 :] if words[end : end + 1] == ["--"] else words[end:]
    values, others = own_values(words[:end], _WITH_VALUE)
    shared = [word for word in others if word not in _SWITCHES]
    flags = parse_flags(shared, command="exec", own_flags=_WITH_VALUE + _SWITCHES)
    for_programs = flags.has_script or flags.approve or flags.ai_host or flags.ai_provider
    if for_programs or flags.status or flags.drain is not None or flags.switches - _SHARED_SWITCHES:
        raise UsageError("exec takes no flag for programs, tools or models; see pipe exec --help")
    includes = [name.strip() for value in values["--include"] for name in value.split(",")]
    if "" in includes:
        raise UsageError("--include needs the name of a fragment")
    budget = min(map(_dollars, values["--budget"]), default=0)
    return Request(flags, includes, set(others) & set(_SWITCHES), command, budget)


def _dollars(text: str) -> float:
    with suppress(ValueError):
        if 0 < (dollars := float(text)) < float("inf"):
            return dollars
    raise UsageError(f"--budget needs a number of US dollars above 0, not '{text}'")


def main(words: list[str]) -> int:
    fill_closed_streams()
    try:
        request = parse(words)
        if request.flags.asks_for_help:
            write(HELP)
            return 0
        if "--print-profile" in request.switches:
            from pipe_lang.cli.default_profile import printed

            with (
                closing(new_operator(Options(), runs_nothing=True)) as operator,
                operator.threads.under(operator.sandbox.root),
            ):
                write(printed(operator, request.flags.profiles, request.includes, request.budget))
            return 0
        if not request.command:
            raise UsageError("name a command to run; see pipe exec --help")
        return _run(request)
    except PipeError as error:
        _say(error.text)
    except OSError as error:
        _say(f"cannot run the command: {os_text(error)}")
    return OWN_FAILURE


def _run(request: Request) -> int:
    # The set-up makes many objects and little garbage, so the collector waits for the command.
    gc.disable()
    flags, command = request.flags, request.command
    options = Options(
        audit_file=flags.audit_file,
        ledger=flags.ledger,
        script=shlex.join(["exec", command[0]]),
        unconfined_children="--unconfined-children" in flags.switches,
    )
    operator = new_operator(options, meters_children=True, prepare=_keep_placeholders)
    with closing(operator), operator.threads.under(operator.sandbox.root):
        # The fork server starts up while the rest is loaded and the profiles are read.
        operator.part(Processes).prepare()
        from pipe_lang.audit.refusals import closing_summary, keep_excerpt, last_run_in
        from pipe_lang.config.operator_profiles import is_profile_file
        from pipe_lang.fragments.agents import with_settings

        _impose(operator, request)
        if not operator.environment.find_program(command[0]):
            return _cannot_start(command[0])
        file = next(filter(is_profile_file, flags.profiles), "")
        operator.gate.record_outcome(
            "exec_run",
            shlex.join(command),
            operator.gate.chain,
            project=operator.environment.project,
            profile_file=file and os.path.abspath(file),
            presets=[name for name in flags.profiles if not is_profile_file(name)] or "",
        )
        chain = operator.gate.chain
        may_be_unconfined = options.unconfined_children and not chain.ceilings.needs_jail
        command = with_settings(command, chain, may_be_unconfined=may_be_unconfined)
        usage = operator.part(Usage)
        status = _attend(operator, command, flags.timeout)
    if report := usage.report():
        _say(report.splitlines()[0])
    with suppress(Fault):
        run = operator.trail.path and last_run_in(operator.trail.path)
        for line in closing_summary(run) if run else ():
            write_error(line)
    if flags.audit_file:
        with suppress(Fault, OSError):
            keep_excerpt(operator.trail.path or flags.audit_file, operator.trail.folder)
        report_last_hash(operator)
    return status


def _keep_placeholders(operator: Operator) -> None:
    """An agent stores its key, or that you approved it, so a placeholder must outlive the run."""
    environment = operator.environment
    path = os.path.join(environment.state_folder, "placeholder-seed")
    with suppress(OSError):
        os.makedirs(environment.state_folder, 0o700, exist_ok=True)
        with open(os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600), "r+b") as file:
            if len(seed := file.read()) < len(environment.vault.seed):
                seed += environment.vault.seed
                file.write(environment.vault.seed)
        environment.vault.seed = seed + os.fsencode(environment.project)


def _impose(operator: Operator, request: Request) -> None:
    from pipe_lang.cli.default_profile import exec_profiles
    from pipe_lang.core.policy.profile import NONE

    for profile in exec_profiles(
        operator, request.flags.profiles, request.includes, request.budget
    ):
        if profile is not NONE:
            # The closing summary and `pipe allow` read the trail, and only inspection can meter.
            inspects = True if profile.has_budget else profile.inspect_tls
            operator.sandbox.impose(replace(profile, audit_log=True, inspect_tls=inspects))


def _cannot_start(word: str) -> int:
    folders = [""] if "/" in word else filter(os.path.isabs, os.get_exec_path())
    paths = [os.path.join(folder, word) for folder in folders]
    if "/" in word and os.path.isdir(word):
        _say(f"{word}: is a folder")
    elif any(map(os.path.isfile, paths)):
        _say(f"{word}: is not executable")
    else:
        _say(f"{word}: command not found")
        return NOT_FOUND
    return CANNOT_RUN


def _attend(operator: Operator, command: list[str], seconds: float | None) -> int:
    """Start the command, stay with it until it ends, and give its status."""
    of_host, stated = operator.environment.of_host, operator.gate.chain.variables
    variables = {n: of_host[n] for n in _DISPLAY_VARIABLES if n in of_host and n not in stated}
    with ExitStack() as ending:
        if terminal := relay_for_our_terminal():
            ending.callback(terminal.close)
        streams = ending.enter_context(closing(Streams(terminal)))
        events = _Events()
        child = operator.part(Processes).start_for_operator(command, variables, streams.given)
        ending.callback(child.close)
        streams.release()
        gc.freeze()
        gc.enable()
        status = _wait(child, terminal, events, seconds)
    if streams.failure:
        _say(f"some of the command's output was lost: {os_text(streams.failure)}")
        return OWN_FAILURE
    if status is None or child.timed_out:
        limit = seconds if status is None else operator.gate.chain.limited(None)
        write_error(f"TIMEOUT: execution exceeded {limit:g}s")
        return TIMEOUT_STATUS
    if child.ended_by:
        _say(child.ended_by)
    return status if status >= 0 else 128 - status


class _Events:
    """Signals, as bytes on a descriptor. A zero byte only wakes the reader."""

    def __init__(self) -> None:
        self.descriptor, self._writing = os.pipe()
        os.set_blocking(self.descriptor, False)
        os.set_blocking(self._writing, False)
        signal.set_wakeup_fd(self._writing, warn_on_full_buffer=False)
        for number in (*_PASSED_ON, signal.SIGTSTP, signal.SIGCONT, signal.SIGWINCH):
            if signal.getsignal(number) is not signal.SIG_IGN:
                signal.signal(number, lambda *_: None)

    def take(self) -> list[int]:
        try:
            return list(filter(None, os.read(self.descriptor, 256)))
        except BlockingIOError:
            return []

    def wake(self) -> None:
        with suppress(BlockingIOError):
            os.write(self._writing, b"\0")


def _wait(
    child: Child, terminal: TerminalRelay | None, events: _Events, seconds: float | None
) -> int | None:
    """None if the time ran out."""
    child.on_change = events.wake
    deadline = time.monotonic() + (seconds or float("inf"))
    while (status := child.wait(0)) is None and (left := deadline - time.monotonic()) > 0:
        if terminal and child.stopped:
            child.stopped = False
            our_job = 0 if terminal.takes_keys else os.getpid()
            terminal.suspend()
            _stop_until_continued(our_job, child)
        if terminal:
            terminal.copy(events.descriptor, min(left, _LONGEST_WAIT_SECONDS))
        else:
            select.select([events.descriptor], [], [], min(left, _LONGEST_WAIT_SECONDS))
        for number in events.take():
            if number in _PASSED_ON or (terminal and number == signal.SIGTSTP):
                child.send_signal(number)
            elif terminal:
                terminal.resize()
            elif number == signal.SIGTSTP:
                # With no terminal it is in a session of its own, where SIGTSTP does nothing.
                child.send_signal(signal.SIGSTOP)
                _stop_until_continued(os.getpid(), child)
    return status


def _stop_until_continued(target: int, child: Child) -> None:
    handler = signal.signal(signal.SIGTSTP, signal.SIG_DFL)
    os.kill(target, signal.SIGTSTP)
    signal.signal(signal.SIGTSTP, handler)
    child.send_signal(signal.SIGCONT)


def _say(text: str) -> None:
    write_error(f"pipe: {printable(text)}")
