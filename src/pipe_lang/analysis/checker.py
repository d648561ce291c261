"""A whole check: the top level first, then the functions that run at some other time."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from pipe_lang import stdlib
from pipe_lang.analysis.findings import WARNING, Diagnostic, Report
from pipe_lang.analysis.known import Closure, Frame
from pipe_lang.analysis.profiles import Sandbox
from pipe_lang.analysis.state import DEAD, Mode, Pending
from pipe_lang.analysis.statements import Statements
from pipe_lang.api.inspector import Inspector
from pipe_lang.core.policy.profile import Profile
from pipe_lang.errors import Position
from pipe_lang.syntax import tree

_DECLARATIONS = (tree.Function, tree.Assign, tree.Struct, tree.Enum, tree.Import, tree.Export)


def check(
    source: str,
    filename: str = "<string>",
    *,
    profiles: Sequence[Profile] = (),
    inspector: Inspector | None = None,
) -> Report:
    """Check `source` as if it were the script `filename`, started under `profiles`.

    `inspector` finds its imports; by default, from this process's folder and environment.
    """
    with ExitStack() as closing:
        if inspector is None:
            closing.callback((inspector := Inspector()).close)
        checker = Statements(
            inspector, stdlib.declarations(), Sandbox.under(inspector.cwd, profiles)
        )
        real_path = inspector.set_entry(filename)

        def follow() -> None:
            if main := checker.file(source, filename, real_path):
                _follow_the_rest(checker, main)
                checker.warn_if_no_profile_is_entered(main.unit.program.names)
                checker.flow.warn_of_unchecked_recipients()

        try:
            inspector.with_deep_stack(follow)
        except RecursionError:
            text = "the code is nested too deeply to be checked to its end"
            checker.findings.add(Diagnostic(WARNING, "unchecked", text, Position(filename, 1, 1)))
        return checker.findings.report()


def _follow_the_rest(checker: Statements, main: Frame) -> None:
    last = checker.sandbox
    for function in _entry_points(main):
        checker.put_off(function, function.node, Mode(), checker.first_sandbox.inexact())
    while checker.pending or checker.unused_tools:
        due = checker.pending.popleft() if checker.pending else checker.unused_tools.popitem()[1]
        _follow_later(checker, due, last)
    while checker.closures:
        key, closure = checker.closures.popitem()
        if not checker.times_followed[key]:
            with checker.within(mode=DEAD):
                checker.enter(closure, None)


def _follow_later(checker: Statements, due: Pending, last: Sandbox) -> None:
    """It is sure to run under the profiles in force when it was handed over, and maybe more."""
    exact = due.sandbox.exact and last.exact and due.sandbox.chain == last.chain
    checker.sandbox = replace(due.sandbox.after_maybe(last), exact=exact)
    checker.ended = False
    with checker.within(due.frame), checker.maybe(due.mode):
        checker.lose(checker.call_back(due.node, due.function))


def _entry_points(main: Frame) -> list[Closure]:
    """What an importer may call: the exports, or every function of a file that only declares."""
    unit = main.unit
    only_declares = all(isinstance(each, _DECLARATIONS) for each in unit.program.statements)
    names = unit.survey.exported or (main.values if only_declares else ())
    return [each for name, each in main.values.items() if name in names and type(each) is Closure]
