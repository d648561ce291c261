"""`pipe usage`: each quota's use, by period and caller."""

import json
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import groupby
from typing import Any

from pipe_lang.api.operator import new_operator
from pipe_lang.cli.options import OptionParser, asks_for_help
from pipe_lang.cli.output import write, write_text
from pipe_lang.core.quotas.quotas import Quotas
from pipe_lang.core.quotas.store import UNITS_PER_DOLLAR, Row
from pipe_lang.handles import Options
from pipe_lang.values.text import printable

HELP = """\
Usage: pipe usage [--json] [--ledger URL]

Shows each quota's use by period (in UTC, newest first) and by caller, with the limits that were
last stated for it. Money is in US dollars. RESERVED is held for requests under way, and counts as
spent if their process dies.

  --json         print one JSON object
  --ledger URL   as in pipe --help
"""

Json = dict[str, Any]


def main(words: list[str]) -> int:
    if asks_for_help(words):
        write(HELP)
        return 0
    parser = OptionParser("usage")
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--ledger")
    options, others = parser.with_paths(words)
    if others:
        parser.error("usage takes no arguments; name a store with --ledger")
    with closing(new_operator(Options(ledger=options.ledger))) as operator:
        ledger = operator.part(Quotas)
        place, quotas = ledger.place, _by_quota(ledger.rows())
    if options.json:
        write_text([json.dumps({"version": 1, "ledger": place, "quotas": quotas}, indent=2), "\n"])
    else:
        lines = [line for quota in quotas for line in ("", *_table(quota))][1:]
        write_text(f"{printable(line)}\n" for line in lines or [f"{place} holds no use of a quota"])
    return 0


def _by_quota(rows: list[Row]) -> list[Json]:
    # A call that was counted and then refused leaves a row of zeros.
    rows = sorted((row for row in rows if any(row.use)), key=lambda row: row.caller)
    rows.sort(key=lambda row: row.period, reverse=True)
    rows.sort(key=lambda row: row.quota)
    return [
        {
            "name": quota.name,
            "per": quota.per,
            "budget": quota.budget or None,
            "max_tool_calls": quota.max_tool_calls or None,
            "periods": [_period(list(each)) for _, each in groupby(own, lambda row: row.period)],
        }
        for quota, own in groupby(rows, lambda row: row.quota)
    ]


def _period(rows: list[Row]) -> Json:
    callers = [{"caller": row.caller or None, **_totals([row])} for row in rows]
    return {"period": rows[0].period, **_totals(rows), "callers": callers}


def _totals(rows: Iterable[Row]) -> Json:
    calls, money, reserved = map(sum, zip(*(row.use for row in rows), strict=True))
    spent = (money - reserved) / UNITS_PER_DOLLAR
    return {"tool_calls": calls, "spent": spent, "reserved": reserved / UNITS_PER_DOLLAR}


def _table(quota: Json) -> Iterator[str]:
    limits = [f"{_dollars(quota['budget'])} USD"] if quota["budget"] else []
    limits += [f"{quota['max_tool_calls']:,} tool calls"] if quota["max_tool_calls"] else []
    yield f"{quota['name']}: {' and '.join(limits)} per {quota['per']}"
    cells = [("PERIOD", "CALLER", "TOOL CALLS", "SPENT", "RESERVED")]
    for period in quota["periods"]:
        uses = [(each["caller"] or "(operator)", each) for each in period["callers"]]
        for caller, use in [*uses, ("(all)", period)] if len(uses) > 1 else uses:
            amounts = (f"{use['tool_calls']:,}", f"{use['spent']:.6f}", f"{use['reserved']:.6f}")
            cells.append((period["period"], " ".join(caller.split()), *amounts))
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        aligned = zip(row, "<<>>>", widths, strict=True)
        yield "".join(f"  {cell:{side}{width}}" for cell, side, width in aligned)


def _dollars(amount: float) -> str:
    return f"{amount:,.9f}".rstrip("0").rstrip(".")
