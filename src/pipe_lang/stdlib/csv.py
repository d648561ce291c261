"""CSV

A field may be put in double quotes, inside which `""` is one quote. Reading accepts a byte-order
mark (UTF-8 or UTF-16), any kind of line ending, blank lines and a missing final newline. It drops
white space around the whole text but keeps it in fields.

Unless a separator is given, or named by a first line such as `sep=;`, the header decides:

| Outside quotes, the header has | Separator |
|---|---|
| Only commas, only semicolons or only tabs | That one |
| None of them | Comma, so there is one column |
| Commas and another | Comma, if the records fit it and either do not fit the other or the header \
has more commas (not counting those before a space). Otherwise an error |
| Semicolons and tabs | An error |

Each error names its line. A first line that looks like a spreadsheet's title, padded with empty
cells, is an error unless the separator is given. Rows of totals, units or empty cells are records
like any other, and every cell is a string.
"""

import re

from pipe_lang.cancellation import checked
from pipe_lang.errors import Fault
from pipe_lang.runtime.arguments import Items
from pipe_lang.runtime.declaration import builtin
from pipe_lang.stdlib.csv_records import Record, read_table
from pipe_lang.values import Value, display, type_name
from pipe_lang.values.losses import warn_of_loss
from pipe_lang.values.room import make_room
from pipe_lang.values.text import WHITE_SPACE


@builtin()
def csv_parse(text: str, separator: str | None = None) -> list[dict[str, str]]:
    """One map of strings for each record, with the header's names as its sorted keys.

    Of two columns with one name the later counts, with a warning. Empty text, a misplaced quote and
    a record that is longer or shorter than the header are errors.
    """
    if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
        raise Fault("separator must be one character, and no quote or line break")
    header, *records = read_table(text, separator)
    columns = sorted({name: index for index, name in enumerate(header.fields)}.items())
    _warn_of_hidden_columns(header.fields, dict(columns), records)
    return [{name: fields[index] for name, index in columns} for _, fields in checked(records)]


@builtin()
def csv_format(rows: Items, columns: Items | None = None) -> str:
    """Comma-separated text for a list of maps: a header, then a line for each.

    `columns` lists the keys to write, by default those of the first map. A cell is the value's
    display text, quoted only where needed, or empty if the key is missing. No columns give `""`.
    """
    maps = [_row(number, row) for number, row in enumerate(rows, 1)]
    if columns is None:
        columns = list(maps[0]) if maps else []
        if maps and (left_out := set().union(*maps) - maps[0].keys()):
            cause = "csv_format leaves out keys that the first row lacks; list the columns"
            warn_of_loss(cause, min(left_out))
    names = [display(column) for column in columns]
    if not names:
        return ""
    table = [names, *([display(row.get(name, "")) for name in names] for row in checked(maps))]
    make_room(sum(sum(map(len, cells)) for cells in table))
    needs_quotes = re.compile(rf'[,"\r\n]|^[{WHITE_SPACE}]|^\\\.\Z').search
    return "".join(
        ",".join([_quoted(cell) if needs_quotes(cell) else cell for cell in cells]) + "\n"
        for cells in checked(table)
    )


def _warn_of_hidden_columns(names: list[str], kept: dict[str, int], records: list[Record]) -> None:
    for index, name in enumerate(names):
        # A spreadsheet pads its rows with empty, nameless columns, and those lose nothing.
        if index != kept[name] and (name or any(fields[index] for _, fields in records)):
            warn_of_loss(
                "a CSV header repeats a name, and only the last such column is kept; rename one",
                f'columns {index + 1} and {kept[name] + 1} are both "{name}"',
            )
            return


def _row(number: int, row: Value) -> dict[str, Value]:
    if type(row) is not dict:
        raise Fault(f"row {number} must be a map, not {type_name(row)}")
    return row


def _quoted(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"'
