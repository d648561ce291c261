"""`pipe fmt`: format source files in place, or say which need it."""

import codecs
from argparse import Namespace

from pipe_lang.cli.options import OptionParser, asks_for_help
from pipe_lang.cli.output import write, write_bytes, write_text
from pipe_lang.cli.rewriting import rewrite
from pipe_lang.cli.session import write_error
from pipe_lang.cli.sources import STANDARD_INPUT, for_each_source, read_source, with_deep_stack
from pipe_lang.drivers.files.saved_text import saved_text
from pipe_lang.syntax.formatter import INDENT_SIZES, format_source
from pipe_lang.syntax.formatter.spacing import QUOTES
from pipe_lang.values.text import printable

HELP = """\
Usage: pipe fmt [flags] PATH...

Rewrites each file, and the .pipe files below each folder, with even indentation and spacing.
Comments, line breaks and meaning stay. The path - formats standard input to standard output.

  --check               write nothing: list the files that would change, with status 1 if any
  --indent-size N       from 1 to 8; the default is 4
  --quote-style STYLE   double or backtick, for the strings that read the same either way.
                        Pipe has no single quotes, so single means backtick too
"""

_ENCODINGS = (
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
    (codecs.BOM_UTF8, "utf-8"),
    (b"", "utf-8"),
)


def main(words: list[str]) -> int:
    if asks_for_help(words):
        write(HELP)
        return 0
    options, paths = _parse(words)
    filters = paths == [STANDARD_INPUT] and not options.check
    changed: list[str] = []

    def handle(path: str) -> None:
        data = read_source(path)
        formatted = _formatted(data, path, options)
        if filters:
            write_bytes([formatted])
        elif formatted != data:
            if options.check:
                write_text([f"{printable(path)}\n"])
            else:
                rewrite(path, formatted)
            changed.append(path)

    failures = for_each_source(paths, handle)
    if options.check and changed:
        write_text([f"{len(changed)} file(s) need formatting\n"])
    elif options.check and not failures:
        write_text(["All files formatted\n"])
    elif not options.check and not filters:
        write_text([f"Formatted {len(changed)} file(s)\n"])
    if failures and not filters:
        write_error(f"pipe: {failures} path(s) could not be formatted")
    return 1 if failures or (options.check and changed) else 0


def _parse(words: list[str]) -> tuple[Namespace, list[str]]:
    parser = OptionParser("fmt")
    parser.add_argument("--check", action="store_true")
    parser.add_argument("--indent-size", type=int, choices=INDENT_SIZES, default=4)
    parser.add_argument("--quote-style", choices=QUOTES)
    options, paths = parser.with_paths(words)
    if not paths:
        parser.error("name a file or a folder, such as . for this one")
    if STANDARD_INPUT in paths and len(paths) > 1:
        parser.error("give - alone, or only files and folders")
    return options, paths


def _formatted(data: bytes, path: str, options: Namespace) -> bytes:
    """In the encoding of `data`, and with its mark and its line endings."""
    text = saved_text(data)
    result = with_deep_stack(
        lambda: format_source(text, path, indent=options.indent_size, quotes=options.quote_style)
    )
    mark, encoding = next(pair for pair in _ENCODINGS if data.startswith(pair[0]))
    if "\n" in text and "\n" not in data.decode(encoding, "replace"):
        result = result.replace("\n", "\r")
    return mark + result.encode(encoding, "surrogateescape")
