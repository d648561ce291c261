"""`pipe doc`: Markdown from `--!` comments, or the reference of the builtins."""

from pipe_lang.cli.options import OptionParser, asks_for_help
from pipe_lang.cli.output import write, write_text
from pipe_lang.cli.session import write_error
from pipe_lang.cli.sources import for_each_source, read_source, with_deep_stack
from pipe_lang.drivers.files.saved_text import saved_text
from pipe_lang.syntax.doc_page import doc_page

HELP = """\
Usage: pipe doc [PATH...]
       pipe doc --builtins

Prints Markdown for each file, and for the .pipe files below each folder; by default this one.
It lists the public definitions, each with the --! comment lines right above it. A --! comment
that opens the file, and stands above no definition, describes the file. Nothing is run.

  --builtins   print the reference of the builtins instead
"""


def main(words: list[str]) -> int:
    if asks_for_help(words):
        write(HELP)
        return 0
    parser = OptionParser("doc")
    parser.add_argument("--builtins", action="store_true")
    options, paths = parser.with_paths(words)
    if options.builtins:
        if paths:
            parser.error("--builtins takes no path")
        from pipe_lang.stdlib.reference import markdown

        write_text([markdown()])
        return 0
    pages: list[str] = []

    def add_page(path: str) -> None:
        text = saved_text(read_source(path))
        if page := with_deep_stack(lambda: doc_page(text, path)):
            pages.append(page)

    failures = for_each_source(paths or ["."], add_page)
    write_text(["\n".join(pages)])
    if not pages and not failures:
        write_error("pipe: nothing to document: no public definition and no --! comment was found")
    return 1 if failures else 0
