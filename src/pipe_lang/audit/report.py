"""One pass over a trail, which the table, the JSON and the page all show."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import Any

from pipe_lang.audit.entries import Entry
from pipe_lang.audit.filters import Filter
from pipe_lang.audit.reading import Reader
from pipe_lang.audit.summary import Run, Summary
from pipe_lang.audit.wording import no_such_run
from pipe_lang.values.text import printable


class Report:
    def __init__(self, file: str, lines: Iterable[bytes], run: int | None, wanted: Filter) -> None:
        self.file = printable(file)
        self.reader = Reader()
        # Of the chosen run, or of all. A filter hides entries but leaves the totals whole.
        self.summary = Summary()
        self.matched = 0
        # The run that the latest entry is of.
        self.run: Run | None = None
        self._lines = lines
        self._chosen_run = run
        self._wanted = wanted

    def entries(self) -> Iterator[Entry]:
        """Those that pass the filter. Once they have ended, the rest of this is complete."""
        for entry in self.reader.entries(self._lines):
            if self._chosen_run not in (None, entry.run):
                continue
            if self.run is None or self.run.number != entry.run:
                self.run = Run.beginning_with(entry)
            self.summary.add(entry)
            if self._wanted.passes(entry):
                self.matched += 1
                yield entry
        if self._chosen_run and self.run is None:
            raise no_such_run(self._chosen_run, self.reader.last.run if self.reader.last else 0)

    def overview(self) -> dict[str, Any]:
        """All but the entries, as plain values."""
        summary, reader, first = self.summary, self.reader, self.summary.first_run
        return {
            "file": self.file,
            "script": first and first.script,
            "started": first and first.started,
            "ended": summary.ended or None,
            "runs": summary.runs,
            "matched": self.matched,
            "totals": asdict(summary.totals),
            "profiles": [asdict(use) for use in summary.profiles],
            "refusals": [asdict(group) for group in summary.refusals],
            "flaw": reader.flaw and reader.flaw._asdict(),
            "cut_lines": reader.cut_lines,
            **({"first_part": reader.first_part} if reader.first_part > 1 else {}),
            "last_hash": reader.last_hash if reader.count else None,
        }


def as_json(report: Report, *, with_entries: bool) -> Iterator[str]:
    """One object, in pieces. It is ASCII, so that no terminal obeys any of it."""
    entries = report.entries()
    if not with_entries:
        for _ in entries:
            pass
        yield json.dumps(report.overview()) + "\n"
        return
    # Nothing is written until the file has proved to be a trail.
    first = next(entries, None)
    yield '{"entries": [' + (f"\n{entry_json(first)}" if first else "")
    for entry in entries:
        yield f",\n{entry_json(entry)}"
    yield "\n], " + json.dumps(report.overview())[1:] + "\n"


def entry_json(entry: Entry) -> str:
    return json.dumps(entry.fields | {"line": entry.line, "run": entry.run})


def runs_in(lines: Iterable[bytes]) -> Iterator[Run]:
    run = None
    for entry in Reader().entries(lines):
        if run is None or run.number != entry.run:
            if run:
                yield run
            run = Run.beginning_with(entry)
        run.totals.add(entry)
    if run:
        yield run
