"""The command line of `pipe audit`."""

import argparse
import re
from datetime import UTC, datetime, timedelta

from pipe_lang.cli.options import OptionParser

HELP = """\
Usage:
  pipe audit [FILE] [flags]                      show a trail; by default the latest run's
  pipe audit list [FILE] [--limit N] [--json]    past runs, or those in FILE, newest first
  pipe audit verify [FILE] [--head HASH] [--run N] [--json]
                                                 exit with 1 if the trail was altered
  pipe audit prune [FILE] --older-than AGE [--dry-run] [--json]
                                                 remove trails last written before AGE, such as 90d

FILE is a trail, or a run as `pipe audit list` names it; list and prune take a folder too. A run
keeps a trail only under a profile with audit_log: true, or where --audit-file says.
A trail rolls over into FILE.d/ at 64M, or at PIPE_AUDIT_PART_SIZE, and is read as a whole.

Filters, which leave the totals whole:
  --denied          only refusals
  --event GLOB      only these events, such as 'http_*'; repeatable
  --profile GLOB    only under these active profiles; repeatable
  --caller GLOB     only on behalf of these callers; repeatable
  --grep TEXT       only where the detail holds this text, in either case
  --since WHEN      only from a time (2026-03-01T09:00, in UTC) or an age (90s, 15m, 2h, 7d)

Output:
  --run N           only the Nth run of a file that holds several
  --summary         the totals without the entries
  -f, --follow      keep showing entries as they are written, until Ctrl-C
  --json            one JSON object; with --follow, one for each entry
  --html OUT        write a self-contained page
"""
DEFAULT_LIMIT = 20

_SECONDS_IN = (("s", 1), ("m", 60), ("h", 3600), ("d", 86400))


def parse_audit_flags(action: str, words: list[str]) -> argparse.Namespace:
    parser = OptionParser("audit")
    parser.add_argument("file", nargs="?")
    parser.add_argument("--json", action="store_true")
    if action == "list":
        parser.add_argument("--limit", type=_positive, default=DEFAULT_LIMIT)
        return parser.parse_args(words)
    if action == "prune":
        parser.add_argument("--older-than", type=_age, required=True)
        parser.add_argument("--dry-run", action="store_true")
        return parser.parse_args(words)
    parser.add_argument("--run", type=_positive)
    if action == "verify":
        parser.add_argument("--head", type=_hash)
        return parser.parse_args(words)
    parser.add_argument("--denied", action="store_true")
    parser.add_argument("--event", action="append", default=[])
    parser.add_argument("--profile", action="append", default=[])
    parser.add_argument("--caller", action="append", default=[])
    parser.add_argument("--grep", default="")
    parser.add_argument("--since", type=_time)
    parser.add_argument("--summary", action="store_true")
    parser.add_argument("-f", "--follow", action="store_true")
    parser.add_argument("--html", type=_file_name)
    flags = parser.parse_args(words)
    for one, other in (
        ("html", "json"),
        ("html", "follow"),
        ("html", "summary"),
        ("summary", "follow"),
    ):
        if getattr(flags, one) and getattr(flags, other):
            parser.error(f"--{one} cannot be used with --{other}")
    return flags


def _positive(text: str) -> int:
    if not re.fullmatch(r"[1-9][0-9]{0,8}", text):
        raise argparse.ArgumentTypeError(f"needs a whole number from 1 up, not '{text}'")
    return int(text)


def _hash(text: str) -> str:
    if not re.fullmatch(r"[0-9a-f]{64}", digits := text.strip().lower()):
        raise argparse.ArgumentTypeError("needs the 64 hex digits that the run printed at its end")
    return digits


def _file_name(text: str) -> str:
    if not text:
        raise argparse.ArgumentTypeError("needs the name of a file to write")
    return text


def _age(text: str) -> int:
    """In seconds. No unit is guessed, and `3M` could mean months."""
    if not (age := re.fullmatch(r"([0-9]{1,9})([smhd])", text)):
        raise argparse.ArgumentTypeError(
            f"needs a whole number and s, m (minutes), h or d, such as 90d, not '{text}'"
        )
    return int(age[1]) * dict(_SECONDS_IN)[age[2]]


def _time(text: str) -> str:
    try:
        if age := re.fullmatch(r"([0-9]+)([smhd])", text):
            when = datetime.now(UTC) - timedelta(seconds=int(age[1]) * dict(_SECONDS_IN)[age[2]])
        else:
            when = datetime.fromisoformat(text)
        when = when.astimezone(UTC) if when.tzinfo else when
    except (ValueError, OverflowError):
        problem = f"needs a time like 2026-03-01T09:00 or an age like 15m, not '{text}'"
        raise argparse.ArgumentTypeError(problem) from None
    return when.replace(tzinfo=None).isoformat(timespec="milliseconds")
