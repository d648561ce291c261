"""The mark that editors and spreadsheets put at the start of a file, seen from a Pipe string."""

from pipe_lang.errors import Fault
from pipe_lang.values.text import encode

BYTE_ORDER_MARK = "\ufeff"
# Neither byte is UTF-8, so each arrives as one escaped character.
UTF16_MARKS = ("\udcff\udcfe", "\udcfe\udcff")


def without_mark(text: str) -> str:
    """`text` less its mark, and decoded afresh if the mark says that it is UTF-16."""
    if not text.startswith(UTF16_MARKS):
        return text.removeprefix(BYTE_ORDER_MARK)
    try:
        return encode(text).decode("utf-16")
    except UnicodeError:
        raise Fault("line 1: the text is marked as UTF-16 but is not; save it as UTF-8") from None
