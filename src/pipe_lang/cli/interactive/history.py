"""Earlier inputs, and the file that keeps them.

The file has one input to a line, as Go Pipe's has. An input of several lines is a JSON string
behind a mark that gives the format's version. To Go Pipe that line is a comment.
"""

import json
import os
import re
import stat
from contextlib import suppress

from pipe_lang.cli.session import write_error
from pipe_lang.core.masking import Masker
from pipe_lang.drivers.files.drafts import replace_file
from pipe_lang.drivers.files.saved_text import saved_text
from pipe_lang.values import encode
from pipe_lang.values.text import printable

KEPT_ENTRIES = 100
_MARK = "--history-v1 "
_MAX_ENTRY_BYTES = 64 * 1024
_MAX_FILE_BYTES = KEPT_ENTRIES * (_MAX_ENTRY_BYTES + 1)

# For keys that the masker has not been told of.
_LOOKS_LIKE_A_KEY = re.compile(
    r"""\bai_set_key\b
      | \b(?:sk|rk|xox[a-z]|glpat|xai)-[\w-]{12} | \b(?:sk|gh[a-z]|github_pat|hf|gsk)_\w{16}
      | \b(?:AKIA|AIza|eyJ)[\w-]{16} | -----BEGIN[ A-Z]{1,30}KEY
      | (?i: \bbearer\ [\w.~+/-]{8} | (?:key|token|secret|passw(?:or)?d)"?\s*:\s*["`][^\s"`]{8} )
    """,
    re.VERBOSE,
)


class History:
    def __init__(self, path: str, masker: Masker) -> None:
        self._masker = masker
        # A link is followed once, now. One that a program puts there later is not.
        self._path: str | None = os.path.realpath(path)
        self.entries: list[str] = []
        with suppress(OSError):
            self.entries = [_entry_of(line) for line in _stored_lines(self._path) or ()]
        self._from_the_file = len(self.entries)

    def add(self, entry: str) -> None:
        if self.entries[-1:] != [entry]:
            self.entries.append(entry)
        if self._path is None:
            return
        try:
            self._store(self._path, entry)
        except OSError as error:
            write_error(printable(f"pipe: history is not kept in {self._path}: {error.strerror}"))
            self._path = None

    def leave_the_file(self) -> None:
        """Forget what it held, and add nothing to it."""
        del self.entries[: self._from_the_file]
        self._path, self._from_the_file = None, 0

    def _store(self, path: str, entry: str) -> None:
        # Read afresh, since another session may have added to it.
        if (stored := _stored_lines(path)) is None:
            return
        new = _line_of(entry)
        is_wanted = stored[-1:] != [new] and len(encode(new)) <= _MAX_ENTRY_BYTES
        # Earlier lines too: a value may have turned out to be a key only now.
        lines = [line for line in stored + [new] * is_wanted if not self._holds_a_key(line)]
        if lines != stored:
            replace_file(path, (encode(f"{line}\n") for line in lines[-KEPT_ENTRIES:]))

    def _holds_a_key(self, line: str) -> bool:
        entry = _entry_of(line)
        return self._masker.masked(entry) != entry or bool(_LOOKS_LIKE_A_KEY.search(entry))


def _line_of(entry: str) -> str:
    is_plain = entry.isprintable() and not entry.startswith(_MARK)
    return entry if is_plain else _MARK + json.dumps(entry)


def _entry_of(line: str) -> str:
    if line.startswith(_MARK + '"'):
        with suppress(ValueError):
            return str(json.loads(line.removeprefix(_MARK)))
    return line


def _stored_lines(path: str) -> list[str] | None:
    """None if something other than a file is there, such as /dev/null."""
    try:
        if not stat.S_ISREG(os.lstat(path).st_mode):
            return None
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except FileNotFoundError:
        return []
    with open(descriptor, "rb") as file:
        skipped = file.seek(max(0, os.fstat(descriptor).st_size - _MAX_FILE_BYTES))
        lines = saved_text(file.read()).split("\n")[bool(skipped) :]
    return [line.removesuffix("\r") for line in lines if line.strip()][-KEPT_ENTRIES:]
