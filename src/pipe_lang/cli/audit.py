"""`pipe audit`: show, list, verify and prune trails."""

import json
import os
import time
from argparse import Namespace
from collections import deque
from collections.abc import Iterator
from dataclasses import asdict
from itertools import islice

from pipe_lang.audit import page, trail_files
from pipe_lang.audit.filters import Filter
from pipe_lang.audit.report import Report, as_json, entry_json, runs_in
from pipe_lang.audit.summary import Run
from pipe_lang.audit.table import Table, run_list
from pipe_lang.audit.verifying import verify
from pipe_lang.audit.wording import counted
from pipe_lang.cli.audit_flags import HELP, parse_audit_flags
from pipe_lang.cli.options import asks_for_help
from pipe_lang.cli.output import write, write_text
from pipe_lang.cli.session import write_error
from pipe_lang.errors import PipeError
from pipe_lang.values.text import printable


def main(words: list[str]) -> int:
    if asks_for_help(words):
        write(HELP)
        return 0
    if words[:1] == ["list"]:
        return _list(parse_audit_flags("list", words[1:]))
    if words[:1] == ["verify"]:
        return _verify(parse_audit_flags("verify", words[1:]))
    if words[:1] == ["prune"]:
        return _prune(parse_audit_flags("prune", words[1:]))
    return _show(parse_audit_flags("show", words))


def _found(name: str | None) -> str:
    path = trail_files.find_trail(name)
    if note := trail_files.overflow_note(path):
        _warn(note)
    return path


def _show(flags: Namespace) -> int:
    path = _found(flags.file)
    wanted = Filter(
        flags.denied, flags.event, flags.profile, flags.grep, flags.since or "", flags.caller
    )
    warned = False

    def catch_up() -> None:
        nonlocal warned
        write_text([])
        if report.reader.flaw and not warned:
            warned = True
            _warn(f"{path} is not as it was written: {report.reader.flaw}")

    lines = trail_files.read_lines(path, catch_up if flags.follow else None)
    report = Report(path, lines, flags.run, wanted)
    if flags.html:
        trail_files.save_page(flags.html, page.as_page(report), path)
        if report.matched > page.MAX_ENTRIES:
            _warn(f"the page lists the first {page.MAX_ENTRIES:,} entries; filter to see others")
    elif flags.json and flags.follow:
        write_text(f"{entry_json(entry)}\n" for entry in report.entries())
    elif flags.json:
        write_text(as_json(report, with_entries=not flags.summary))
    else:
        if flags.file is None:
            # The very last run may have kept none, and this one is easily taken for it.
            write_text(["This is the latest run that kept a trail (audit_log: true).\n\n"])
        _show_table(report, flags)
    catch_up()
    _note_cuts(report.reader.cut_lines)
    if report.reader.first_part > 1:
        _warn(_pruned(report.reader.first_part))
    return 0


def _show_table(report: Report, flags: Namespace) -> None:
    plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    table = Table(report, colour=os.isatty(1) and not plain)
    if flags.summary:
        deque(report.entries(), maxlen=0)
        write_text(table.totals())
        return
    try:
        write_text(table.rows())
    except BaseException as end:
        # Ctrl-C is how following ends.
        if flags.follow and not isinstance(end, Exception):
            write_text(["\n", *table.totals()])
        raise
    write_text(["\n" * bool(report.matched), *table.totals()])


def _verify(flags: Namespace) -> int:
    path = _found(flags.file)
    verdict = verify(trail_files.read_lines(path), flags.head, flags.run)
    if flags.json:
        flaw = verdict.flaw and verdict.flaw._asdict()
        found = {"file": path, **verdict._asdict(), "flaw": flaw}
        if verdict.first_part == 1:
            del found["first_part"]
        write_text([json.dumps(found), "\n"])
    elif verdict.flaw:
        _warn(f"{path} fails at {verdict.flaw}")
    else:
        size = f"{counted(verdict.entries, 'entry', 'entries')} in {counted(verdict.runs, 'run')}"
        write_text([f"{printable(path)}: ok, {size}, last hash {verdict.last_hash or 'none'}\n"])
        _note_cuts(verdict.cut_lines)
        if verdict.first_part > 1:
            write_text([f"Note: {_pruned(verdict.first_part)}.\n"])
        if not flags.head:
            write_text(
                ["Without --head HASH, a removed tail or a rewritten chain would not show.\n"]
            )
    return 1 if verdict.flaw else 0


def _pruned(first_part: int) -> str:
    return f"this trail begins at its part {first_part}; what came before was pruned or moved"


def _prune(flags: Namespace) -> int:
    from pipe_lang.audit.pruning import Pruning

    pruning = Pruning(time.time() - flags.older_than, dry_run=flags.dry_run)
    place = trail_files.usual_folder() if flags.file is None else flags.file
    if flags.file is not None or os.path.lexists(place):
        pruning.prune(place)
    if flags.json:
        found = {"removed": pruning.removed, "bytes": pruning.size, "in_use": pruning.in_use}
        write_text([json.dumps(found | {"dry_run": flags.dry_run}), "\n"])
    else:
        write_text(f"{printable(path)}\n" for path in pruning.removed if flags.dry_run)
        amount = f"{counted(len(pruning.removed), 'file')} ({pruning.size:,} bytes)"
        verb = "Would remove" if flags.dry_run else "Removed"
        write_text([f"{verb} {amount} of trails from {printable(place)}.\n"])
        for path in pruning.in_use:
            _warn(f"{path} stays, since a run is writing it")
    for problem in pruning.problems:
        _warn(problem)
    return 1 if pruning.problems else 0


def _list(flags: Namespace) -> int:
    if flags.file is None or os.path.isdir(flags.file):
        source = flags.file or trail_files.usual_folder()
        found = _runs_of_folder(source, flags.limit + 1, by_path=flags.file is not None)
    else:
        source = trail_files.find_trail(flags.file)
        found = ((str(run.number), source, run) for run in _newest_runs(source, flags.limit + 1))
    runs = list(islice(found, flags.limit))
    if flags.json:
        write_text([json.dumps([{"file": path, **asdict(run)} for _, path, run in runs]), "\n"])
    elif runs:
        write_text(run_list([(printable(name), run) for name, _, run in runs]))
    else:
        write_text([f"No runs in {printable(source)}.\n"])
    if next(found, None):
        _warn(f"these are the latest {flags.limit:,}; raise --limit for more")
    return 0


def _runs_of_folder(folder: str, most: int, *, by_path: bool) -> Iterator[tuple[str, str, Run]]:
    for path in trail_files.past_trails(folder):
        name = path if by_path else os.path.basename(path).removesuffix(trail_files.SUFFIX)
        try:
            runs = _newest_runs(path, most)
        except PipeError as error:
            _warn(f"{name} is left out: {error.text}")
        else:
            yield from ((name, path, run) for run in runs)


def _newest_runs(path: str, most: int) -> Iterator[Run]:
    return reversed(deque(runs_in(trail_files.read_lines(path)), maxlen=most))


def _note_cuts(lines: list[int]) -> None:
    for line in lines:
        _warn(f"line {line} was cut short, as by a kill or a full disk, and is left out")


def _warn(text: str) -> None:
    write_error(f"pipe: {printable(text)}")
