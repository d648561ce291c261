"""A trail for the terminal. Rows stream, so the columns have fixed widths."""

from collections.abc import Iterator, Sequence

from pipe_lang.audit.entries import Entry
from pipe_lang.audit.report import Report
from pipe_lang.audit.summary import ProfileUse, Run
from pipe_lang.audit.wording import counted, dollars, moment
from pipe_lang.values.width import width_of

MAX_LISTED = 10
_BOLD, _DIM, _RED = "1", "2", "31"
_BLANK_COLUMNS = ("", "", "", "", "")


class Table:
    def __init__(self, report: Report, *, colour: bool) -> None:
        self._report = report
        self._colour = colour

    def rows(self) -> Iterator[str]:
        shown_run, day = None, ""
        for entry in self._report.entries():
            if (run := self._report.run) and run is not shown_run:
                yield "\n" * bool(shown_run) + self._heading(run)
                titles = _columns("LINE", "TIME (UTC)", "RESULT", "EVENT", "PROFILE", "DETAIL")
                yield self._line(titles, _DIM)
                shown_run, day = run, run.started[:10]
            if entry.time[:10] != day:
                day = entry.time[:10]
                yield self._line(_columns("", day, "", "", "", "").rstrip(), _DIM)
            yield from self._row(entry)

    def totals(self) -> Iterator[str]:
        report, totals = self._report, self._report.summary.totals
        entries = f"{totals.entries:,}"
        if report.summary.runs > 1:
            entries += f" in {report.summary.runs:,} runs"
        if report.matched != totals.entries:
            entries += f", of which the filters match {report.matched:,}"
        spend = f"{dollars(totals.spend)} in {counted(totals.model_calls, 'model call')}"
        if totals.tokens:
            spend += f", {counted(totals.tokens, 'token')}"
        if totals.unpriced_calls:
            spend += f", not counting {counted(totals.unpriced_calls, 'call')} with no known price"
        yield _total("Trail", report.file)
        yield _total("Entries", entries)
        yield _total("Spend", spend)
        for use in self._limited_by("budget"):
            used = f"{dollars(use.spent)} of {dollars(use.limit('budget'))}"
            yield _total("", f"{used} in profile '{use.name}'")
        yield _total("Tool calls", f"{totals.tool_calls:,}")
        for use in self._limited_by("max_tool_calls"):
            used = f"{use.tool_calls:,.0f} of {use.limit('max_tool_calls'):,.0f}"
            yield _total("", f"{used} in profile '{use.name}'")
        yield _total("Refusals", f"{totals.refusals:,}")
        groups = report.summary.refusals[:MAX_LISTED]
        for group in groups:
            yield _total("", f"{group.count:,} x {group.event}: {group.rule}")
        if rest := totals.refusals - sum(group.count for group in groups):
            yield _total("", f"and {rest:,} more; --denied lists them all")

    def _limited_by(self, key: str) -> list[ProfileUse]:
        return [use for use in self._report.summary.profiles if use.limit(key)][:MAX_LISTED]

    def _heading(self, run: Run) -> str:
        script = f": {run.script}" if run.script else ""
        return self._line(f"Run {run.number}{script}, started {moment(run.started)} UTC", _BOLD)

    def _row(self, entry: Entry) -> Iterator[str]:
        detail = entry.attributed
        if ending := entry.text("outcome"):
            status = entry.fields.get("status")
            detail += f" ({ending}, status {status})" if type(status) is int else f" ({ending})"
        cells = (entry.time[11:23], entry.decision, entry.event, entry.profile, detail)
        yield self._line(_columns(str(entry.line), *cells), _RED if entry.refused else "")
        if entry.refused and (cure := entry.text("cure")):
            yield self._line(_columns(*_BLANK_COLUMNS, f"hint: {cure}"), _DIM)

    def _line(self, text: str, style: str) -> str:
        return f"\x1b[{style}m{text}\x1b[0m\n" if style and self._colour else f"{text}\n"


def run_list(runs: Sequence[tuple[str, Run]]) -> Iterator[str]:
    """Each run comes with the name by which `pipe audit` finds it."""
    rows = [("RUN", "STARTED (UTC)", "ENTRIES", "TOOL CALLS", "REFUSALS", "SPEND", "SCRIPT")]
    for name, run in runs:
        totals = run.totals
        counts = (f"{totals.entries:,}", f"{totals.tool_calls:,}", f"{totals.refusals:,}")
        rows.append((name, moment(run.started), *counts, dollars(totals.spend), run.script or "-"))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for name, started, *numbers, script in rows:
        cells = (cell.rjust(width) for cell, width in zip(numbers, widths[2:], strict=False))
        yield "  ".join([name.ljust(widths[0]), started.ljust(widths[1]), *cells, script]) + "\n"


def _total(label: str, text: str) -> str:
    return f"{label:<12}{text}\n"


def _columns(line: str, time: str, decision: str, event: str, profile: str, detail: str) -> str:
    # A program names its profiles, and a long name could otherwise pass for the next column.
    cells = (_fitted(time, 12), _fitted(decision, 6), event.ljust(13), _fitted(profile, 12))
    return "  ".join([line.rjust(6), *cells, detail])


def _fitted(text: str, width: int) -> str:
    if len(text) <= width and text.isascii():
        return text.ljust(width)
    kept = text[:width]
    while width_of(kept) > width - (kept != text):
        kept = kept[:-1]
    kept += "…" * (kept != text)
    return kept + " " * (width - width_of(kept))
