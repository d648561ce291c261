"""A trail as one HTML file.

No text of the trail is ever markup: it travels as JSON, and the page's script shows it with
`textContent`. The policy then lets nothing run or load but that script and its style.
"""

import base64
import hashlib
import json
from collections.abc import Iterator
from importlib.resources import files
from itertools import islice

from pipe_lang.audit.entries import Entry
from pipe_lang.audit.report import Report

MAX_ENTRIES = 200_000
_BATCH = 1000


def as_page(report: Report, most: int = MAX_ENTRIES) -> Iterator[str]:
    """The page in pieces. Entries past `most` count in the totals and are not listed."""
    body, style, script = (
        (files(__package__) / f"page.{kind}").read_text("utf-8") for kind in ("html", "css", "js")
    )
    policy = (
        f"default-src 'none'; script-src {_source(script)}; style-src {_source(style)}; "
        "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
    yield (
        '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>Pipe audit</title>\n<style>{style}</style>\n</head>\n<body>\n{body}"
    )
    entries = report.entries()
    listed = islice(entries, most)
    while batch := [_row(entry) for entry in islice(listed, _BATCH)]:
        yield _data("entries", batch)
    for _ in entries:
        pass
    yield _data("overview", report.overview())
    yield f"<script>{script}</script>\n</body>\n</html>\n"


def _row(entry: Entry) -> list[object]:
    """In the order in which `page.js` takes them."""
    common = [entry.line, entry.run, entry.time, entry.event, entry.profile, entry.attributed]
    return [*common, entry.rule, entry.text("cure")] if entry.refused else common


def _data(kind: str, value: object) -> str:
    text = json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")
    return f'<script type="application/json" data-holds="{kind}">{text}</script>\n'


def _source(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
