"""Finding and reading the source files that `fmt`, `doc`, `ast` and `check` are given."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import TypeVar

from pipe_lang.api.inspector import Inspector
from pipe_lang.cli.report import describe
from pipe_lang.cli.session import write_error
from pipe_lang.core.failures import os_text, reported
from pipe_lang.drivers.files.saved_text import MAX_BYTES
from pipe_lang.errors import Fault, ParseError, PipeError
from pipe_lang.values.text import printable

T = TypeVar("T")

STANDARD_INPUT = "-"


def for_each_source(paths: Sequence[str], handle: Callable[[str], None]) -> int:
    """Handle each file once. A failure is reported and counted, and the others go on."""
    failures: list[str] = []

    def fail(message: str) -> None:
        failures.append(message)
        write_error(message)

    def cannot_list(error: OSError) -> None:
        fail(printable(f"pipe: open {error.filename}: {os_text(error)}"))

    files: dict[str, str] = {}
    for path in paths:
        is_folder = path != STANDARD_INPUT and os.path.isdir(path)
        for file in _files_below(path, cannot_list) if is_folder else [path]:
            files.setdefault(os.path.realpath(file), file)
    for file in files.values():
        try:
            handle(file)
        except ParseError as error:
            fail(describe(error))
        except PipeError as error:
            subject = "" if f" {file}" in f" {error.text}" else f"{file}: "
            fail(printable(f"pipe: {subject}{error.text}"))
    return len(failures)


def files_of(paths: Sequence[str]) -> list[str]:
    """With each folder replaced by its source files, of which it must have some."""

    def cannot_list(error: OSError) -> None:
        raise Fault(f"open {error.filename}: {os_text(error)}")

    files = []
    for path in paths:
        found = list(_files_below(path, cannot_list)) if os.path.isdir(path) else [path]
        if not found:
            raise Fault(f"there is no .pipe file below {path}")
        files += found
    return files


def _files_below(top: str, cannot_list: Callable[[OSError], None]) -> Iterator[str]:
    """Hidden entries hold other people's code, and links may lead out of the folder."""
    for folder, folders, names in os.walk(top, onerror=cannot_list):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(names):
            if name.endswith(".pipe") and not name.startswith("."):
                path = os.path.join(folder, name).removeprefix("./")
                if os.path.isfile(path) and not os.path.islink(path):
                    yield f"./{path}" if path.startswith("-") else path


def read_source(path: str) -> bytes:
    is_input = path == STANDARD_INPUT
    with reported("open", path), open(0 if is_input else path, "rb", closefd=not is_input) as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise Fault(f"{path} is larger than {MAX_BYTES >> 20} MiB")
    return data


def with_deep_stack(work: Callable[[], T]) -> T:
    """Give the parser the room that it has in a run, so that it accepts the same programs."""
    with closing(Inspector()) as inspector:
        return inspector.with_deep_stack(work)
