"""`pipe check`: what a program can do and what is wrong with it, without running it."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from typing import Any

from pipe_lang.analysis import Diagnostic, Report, Use, check
from pipe_lang.analysis.findings import ERROR, WARNING
from pipe_lang.api.inspector import Inspector
from pipe_lang.cli.flags import Flags, UsageError, parse_flags
from pipe_lang.cli.output import write
from pipe_lang.cli.report import excerpt
from pipe_lang.cli.session import profiles_of
from pipe_lang.cli.signals import start_timeout
from pipe_lang.cli.sources import files_of
from pipe_lang.errors import Position
from pipe_lang.values.text import printable

JSON_VERSION = 1
HELP = """\
Usage: pipe check [--json] [--sandbox-profile NAME] PATH...

Lists what each program and its tools can do, and what is sure or likely to go wrong. A folder
stands for the .pipe files below it. Nothing is run. The status is 1 if there is an error.

  --sandbox-profile NAME   also find what this preset or profile file would refuse; repeatable
  --json                   one JSON object for each file
  -c SOURCE                check this text
"""

_ORDER = ("fs-read", "fs-write", "net", "listen", "exec", "ai", "env", "tool", "sandbox", "unknown")
_SHOWN_CHARACTERS = 100
_SHOWN_PLACES = 3

Mask = Callable[[str], str]


def main(words: list[str]) -> int:
    flags = parse_flags([word for word in words if word != "--json"])
    if flags.asks_for_help:
        write(HELP)
        return 0
    if stray := next((word for word in flags.args if word.startswith("-")), None):
        raise UsageError(f"check takes no {stray} after the file's name; see pipe check --help")
    if not flags.has_script:
        raise UsageError("check needs a file; see pipe check --help")
    start_timeout(flags.timeout)
    files = files_of([flags.file or "-c", *flags.args])
    status = 0
    for index, file in enumerate(files):
        with closing(Inspector()) as inspector:
            report = _checked(inspector, flags, file, None if index else flags.source)
            if "--json" in words:
                text = json.dumps(_as_json(file, report, inspector.masked))
            else:
                text = "\n".join(_as_text(file, report, inspector.masked))
        write(text + "\n")
        status |= report.number_of(ERROR) > 0
    return status


def _checked(inspector: Inspector, flags: Flags, file: str, source: str | None) -> Report:
    profiles = inspector.profiles(profiles_of(flags))
    source = inspector.read_entry(file) if source is None else source
    return check(source, file, profiles=profiles, inspector=inspector)


def _as_json(file: str, report: Report, mask: Mask) -> dict[str, Any]:
    def entry(found: Diagnostic | Use) -> dict[str, Any]:
        fields = found._asdict()
        fields |= dict(zip(("file", "line", "column"), fields.pop("position"), strict=False))
        return {key: mask(each) if type(each) is str else each for key, each in fields.items()}

    return {
        "version": JSON_VERSION,
        "file": file,
        "errors": report.number_of(ERROR),
        "warnings": report.number_of(WARNING),
        "diagnostics": [*map(entry, report.diagnostics)],
        "effects": [*map(entry, report.effects)],
        "tools": {name: [*map(entry, uses)] for name, uses in report.tools.items()},
    }


def _as_text(file: str, report: Report, mask: Mask) -> Iterator[str]:
    def shown(text: str) -> str:
        return printable(mask(text))

    yield from map(shown, _effects(f"{file} can", report.effects, file, mask))
    for name, uses in report.tools.items():
        yield from map(shown, _effects(f"tool {name} can", uses, file, mask))
    for severity, code, message, position, hint in report.diagnostics:
        place = f"{position.file}:{position.line}:{position.column}"
        yield shown(f"{place}: {severity}: {message} [{code}]")
        if position.source_line.strip():
            yield from excerpt(position._replace(source_line=mask(position.source_line)))
        yield from [shown(f"  hint: {hint}"), ""] if hint else [""]
    counts = ((report.number_of(severity), severity) for severity in (ERROR, WARNING))
    yield ", ".join(f"{count} {word}{'s' * (count != 1)}" for count, word in counts)


def _effects(title: str, uses: list[Use], file: str, mask: Mask) -> Iterator[str]:
    rows: dict[tuple[str, str], list[Position]] = {}
    for use in uses:
        if use.effect in _ORDER:
            rows.setdefault((use.effect, _subject(use, mask)), []).append(use.position)
    harmless = sorted({use.effect for use in uses if use.effect not in _ORDER})
    yield f"{title}:" if rows or harmless else f"{title} only compute."
    width = max((len(subject) for _, subject in rows), default=0)
    for effect, subject in sorted(rows, key=lambda row: _ORDER.index(row[0])):
        yield f"  {effect:<8}  {subject:<{width}}  {_places(rows[effect, subject], file)}"
    if harmless:
        yield f"  use the {', '.join(harmless)}".replace("random", "random generator")
    yield ""


def _subject(use: Use, mask: Mask) -> str:
    if use.effect == "unknown":
        return "(its function is not a constant)"
    if not use.subject:
        return use.builtin if use.constant else f"(not a constant: {use.builtin})"
    text = mask(use.subject)
    is_whole = use.constant and len(text) <= _SHOWN_CHARACTERS
    return printable(text[:_SHOWN_CHARACTERS]) + ("" if is_whole else "...")


def _places(positions: Iterable[Position], file: str) -> str:
    places = [
        f"line {line}" if name == file else f"{name}:{line}"
        for name, line in sorted({position[:2] for position in positions})
    ]
    more = len(places) - _SHOWN_PLACES
    return ", ".join(places[:_SHOWN_PLACES]) + (f" and {more} more" if more > 0 else "")
