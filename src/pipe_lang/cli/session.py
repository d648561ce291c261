"""A runtime as the command line asked for it."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import TYPE_CHECKING, BinaryIO

from pipe_lang.cli.flags import Flags
from pipe_lang.cli.signals import bounded_by_max_seconds, draining_on_sigterm
from pipe_lang.drivers.spend.usage import Usage
from pipe_lang.errors import Exited, Fault, PipeError
from pipe_lang.records import replace
from pipe_lang.values.text import printable

if TYPE_CHECKING:
    from pipe_lang.api import Runtime
    from pipe_lang.core.policy.profile import Profile
    from pipe_lang.handles import Operator


def profiles_of(flags: Flags) -> list[str | Profile]:
    if "--allow-ai" not in flags.switches:
        return list(flags.profiles)
    from pipe_lang.core.policy.profile import PRESETS

    strict = replace(PRESETS["strict"], ai=True)
    return [strict if name == "strict" else name for name in flags.profiles]


@contextmanager
def runtime_for(flags: Flags, args: list[str], stdin: BinaryIO | None = None) -> Iterator[Runtime]:
    from pipe_lang.api import Runtime

    runtime = Runtime(
        profile=profiles_of(flags),
        args=args,
        stdin=stdin,
        audit_file=flags.audit_file,
        ledger=flags.ledger,
        script=flags.file or "-c",
        approve=flags.approve,
        unconfined_children="--unconfined-children" in flags.switches,
        ai_provider=flags.ai_provider,
        ai_host=flags.ai_host,
    )
    try:
        with ExitStack() as status, runtime, draining_on_sigterm(runtime.engine, flags.drain):
            if flags.status:
                from pipe_lang.status.server import serving_status

                engine = runtime.engine
                status.enter_context(serving_status(engine.operator, engine.context, flags.status))
            if flags.journal:
                runtime.engine.open_journal(*flags.journal)
            yield runtime
    finally:
        if report := runtime.engine.operator.part(Usage).report():
            write_error(report)
        report_last_hash(runtime.engine.operator)


def run_script(runtime: Runtime, flags: Flags) -> int:
    """Run it, close the runtime, report a failure, and give the exit status."""
    try:
        # Held output comes out on closing, and belongs before an error.
        with bounded_by_max_seconds(runtime.engine.operator), closing(runtime):
            if flags.file is None:
                runtime.execute(flags.source or "", filename="-c")
            else:
                runtime.run_file(flags.file)
            if journal := runtime.engine.journal:
                journal.check_complete()
    except Exited as end:
        if end.is_explained:
            write_error(f"pipe: {printable(end.text)}")
        return end.status
    except PipeError as error:
        # A Fault that no builtin has claimed is about the script's file, not from its code.
        if isinstance(error, Fault) and error.position is None:
            raise
        from pipe_lang.cli.report import describe

        write_error(describe(error))
        return 1
    return 0


def report_last_hash(operator: Operator) -> None:
    trail = operator.trail
    if trail.count:
        write_error(f"audit trail: {printable(trail.path or '')}, last hash {trail.last_hash}")


def write_error(text: str) -> None:
    try:
        sys.stderr.buffer.write(text.rstrip("\n").encode(errors="backslashreplace") + b"\n")
        sys.stderr.flush()
    except (OSError, AttributeError):
        return
