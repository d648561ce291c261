"""CSV text to records, and which separator the text uses.

Python's `csv` module would not do: it lets a stray quote pass, and its limit on a field's size is
one setting for the whole process.
"""

import re
from itertools import pairwise

from pipe_lang.cancellation import checkpoint
from pipe_lang.errors import Fault
from pipe_lang.records import NamedTuple
from pipe_lang.values.byte_order_mark import without_mark
from pipe_lang.values.text import WHITE_SPACE

_NAMES = ((",", "commas"), (";", "semicolons"), ("\t", "tabs"))
_QUOTED = r'"[^"]*(?:""[^"]*)*"(?!")'
_PARTING_TAB = r"\S *\t[ \t]*\S"
_SAY_WHICH = 'give the separator, as in: csv_parse text ";"'


class Record(NamedTuple):
    line: int
    fields: list[str]


def read_table(text: str, separator: str | None) -> list[Record]:
    """The header and the records under it, which all have as many fields."""
    text = without_mark(text).replace("\r\n", "\n")
    if "\r" in _header(text):
        text = text.replace("\r", "\n")
    # A spreadsheet's way of naming the separator. The line stays, empty, to keep the numbering.
    if named := re.match(r"sep=([,;\t|])\n", text):
        separator, text = separator or named[1], text[named.end() - 1 :]
    if separator:
        return _table(text, separator)
    table = _detected_table(text)
    _refuse_title(table)
    return table


def _header(text: str) -> str:
    """The first line that is not blank, less what is quoted and the spaces around it."""
    start = text.rfind("\n", 0, len(text) - len(text.lstrip(WHITE_SPACE))) + 1
    parts = []
    for part in re.compile(r'"[^"]*"?|([^"\n]+)|\n').finditer(text, start):
        if part[0] == "\n":
            break
        parts.append(part[1] or '"')
    return "".join(parts).strip(" \r")


def _detected_table(text: str) -> list[Record]:
    header = _header(text)
    # Tabs beside a comma or semicolon only line the text up, as do tabs that never part two cells.
    if "," in header or ";" in header or ("\t" in header and not re.search(_PARTING_TAB, text)):
        header = re.sub(r"[ \t]+", lambda gap: _unless_padding(gap, header), header.strip())
    present = [separator for separator, _ in _NAMES if separator in header]
    if len(present) > 1:
        return _table_among(text, header, present)
    if present == [";"] and header.count(";") == header.count("; ") == text.count(";"):
        return _table(text, ",")  # One column, with a semicolon in its name and nowhere else.
    return _table(text, present[0] if present else ",")


def _unless_padding(gap: re.Match[str], header: str) -> str:
    return " " if {header[gap.start() - 1], header[gap.end()]} & {",", ";"} else gap[0]


def _table_among(text: str, header: str, present: list[str]) -> list[Record]:
    """The table under a header that holds several separators. Only commas can win that contest."""
    fitting = {}
    complaint = None
    for separator in present:
        try:
            fitting[separator] = _table(text, separator)
        except Fault as fault:
            complaint = complaint or fault
    if complaint and not fitting:
        raise complaint
    # A comma with a space after it is more likely part of a name: `Surname, first name`.
    bare_commas = header.count(",") - header.count(", ")
    if "," in fitting and all(
        header.count(rival) < bare_commas or len(table) == 1
        for rival, table in fitting.items()
        if rival != ","
    ):
        return fitting[","]
    names = " and ".join(name for separator, name in _NAMES if separator in present)
    line = next(iter(fitting.values()))[0].line
    raise Fault(f"line {line}: the header has {names}, so the separator is ambiguous; {_SAY_WHICH}")


def _table(text: str, separator: str) -> list[Record]:
    # A separator that is white space marks an empty cell, even at the very start or end.
    blank = WHITE_SPACE.replace(separator, "")
    first_line = text.count("\n", 0, len(text) - len(text.lstrip(blank))) + 1
    text = text.strip(blank)
    if not text:
        raise Fault("line 1: the text is empty, so there is no header")
    records = _records(text, separator, first_line)
    width = len(records[0].fields)
    for line, fields in records:
        if len(fields) != width:
            raise Fault(
                f"line {line}: the record has {_fields(len(fields))}, but the header on line "
                f"{first_line} has {width}{_likely_cause(width, fields, separator)}"
            )
    return records


def _fields(count: int) -> str:
    return "1 field" if count == 1 else f"{count} fields"


def _likely_cause(width: int, fields: list[str], separator: str) -> str:
    if width == 1:
        return f"; remove any title above the header, or {_SAY_WHICH}"
    if len(fields) > width:
        return "; a field that holds the separator needs quotes"
    for other, name in _NAMES:
        if len(fields) == 1 and other != separator and other in fields[0]:
            return f"; this line seems to be separated by {name}"
    return ""


def _records(text: str, separator: str, line: int) -> list[Record]:
    records = []
    start = 0
    field = re.compile(f'{_QUOTED}|[^"\n{re.escape(separator)}]*')
    while start < len(text):
        checkpoint()
        if (end := text.find("\n", start)) < 0:
            end = len(text)
        if '"' in (plain := text[start:end]):
            fields, end = _quoted_record(text, start, line, field, separator)
            records.append(Record(line, fields))
            line += text.count("\n", start, end)
        elif plain and not _looks_empty(plain, separator, records):
            records.append(Record(line, plain.split(separator)))
        start, line = end + 1, line + 1
    return records


def _looks_empty(line: str, separator: str, above: list[Record]) -> bool:
    """Whether it is only white space, in a table too wide for that to be a record."""
    return line.isspace() and separator not in line and bool(above) and len(above[0].fields) > 1


def _quoted_record(
    text: str, start: int, line: int, field: re.Pattern[str], separator: str
) -> tuple[list[str], int]:
    """The fields of the record at `start`, and where it ends."""
    fields = []
    position = start
    while True:
        checkpoint()
        found = field.match(text, position)
        assert found  # An unquoted field may be empty.
        cell, position = found[0], found.end()
        quoted = cell.startswith('"')
        fields.append(cell[1:-1].replace('""', '"') if quoted else cell)
        if position == len(text) or text[position] == "\n":
            return fields, position
        if text[position] != separator:
            break
        position += 1
    if quoted:
        cause = 'text follows a closing quote; write "" for a quote inside quotes'
    elif cell:
        cause = "a quote stands inside an unquoted field; quote the field and double its quotes"
    else:
        cause = "a quote is opened and never closed"
    line += text.count("\n", start, position)
    raise Fault(f"line {line}: field {len(fields)}: {cause}")


def _refuse_title(table: list[Record]) -> None:
    """A spreadsheet pads titles with empty cells. Taken as the header, they would lose columns."""
    line, names = table[0]
    padded = names[0] and not names[-1] and not any(map(all, pairwise(names)))
    if padded and names.count("") > 1:
        below = next((fields for _, fields in table[1:] if any(fields[1:])), None)
        if below and all(below):
            raise Fault(
                f"line {line}: {names.count('')} of {len(names)} columns have no name, so this "
                "looks like a title; remove the lines above the header, or give the separator "
                "to read the text as it is"
            )
