"""Reads the addresses to suppress out of a provider's export or a spreadsheet."""

import csv
import io
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any, BinaryIO

import msgspec
from msgspec import Struct

from sendledger.content import export_words
from sendledger.content.addresses import parse_mailbox
from sendledger.content.export_words import REASONS, plain
from sendledger.errors import SendledgerError, Unsendable

LARGEST_FILE = 100_000_000
_DELIMITERS = ",;\t|"
_OPENING_ROWS = 50
# The likeliest first: a contact sheet's `address` is a street, and a provider's is the recipient.
_ADDRESS_HEADINGS = (
    "recipient", "recipientemail", "recipientaddress", "toemail", "to", "emailaddress", "email", "emailaddresses",
    "emails", "destination", "mail", "address",
)  # fmt: skip

_Row = tuple[int, list[str]]  # the line that it starts on, and its cells


class Problem(Struct):
    place: str
    why: str


class Export(Struct):
    reasons: dict[str, str] = {}  # by address
    left_out: Counter[str] = msgspec.field(default_factory=Counter)
    problems: list[Problem] = []
    headings: list[int] = []  # lines passed over on a guess


class _Table(Struct):
    headings: list[str]
    address_column: int | None  # None: whichever cell holds an address
    rows: Iterator[_Row]
    unit: str = "Line"
    guessed_lines: list[int] = []


def read_export(file: BinaryIO, reason: str | None = None) -> Export:
    """`reason` is for rows that give none. A row that cannot be read is a problem, and spoils no other."""
    if len(content := file.read(LARGEST_FILE + 1)) > LARGEST_FILE:
        raise SendledgerError(f"The file is over {LARGEST_FILE // 1_000_000} MB. Split it, and import each part.")
    text = content.decode("utf-8-sig", errors="replace")
    if text.count("\0", 0, 200) > 3:
        raise SendledgerError('The file is a workbook, an archive or UTF-16 text. Save it as "CSV UTF-8".')
    table = _json_table(text) if text.lstrip().startswith(("{", "[")) else _csv_table(text)
    judge = export_words.Judge(table.headings, reason)
    export = Export(headings=table.guessed_lines)
    for number, cells in table.rows:
        try:
            verdict = judge.verdict(cells)
            if verdict not in REASONS:
                export.left_out[verdict] += 1
                continue
            address = _address(cells, table.address_column).lower()
            export.reasons[address] = max(verdict, export.reasons.get(address, verdict), key=REASONS.index)
        except Unsendable as error:
            if list(map(plain, cells)) != table.headings:  # which files joined end to end repeat
                export.problems.append(Problem(f"{table.unit} {number}", error.detail or ""))
    return export


def _address(cells: list[str], column: int | None) -> str:
    candidates = [cell for cell in cells if "@" in cell] if column is None else cells[column : column + 1]
    if len(candidates) > 1:
        raise Unsendable("bad_row", "it holds several addresses, and no column is headed Email")
    try:
        return parse_mailbox("".join(candidates)).address
    except Unsendable as error:
        raise Unsendable("bad_row", f"there is no usable address, as {error.detail}") from None


def _address_column(headings: list[str]) -> int | None:
    return next((headings.index(heading) for heading in _ADDRESS_HEADINGS if heading in headings), None)


def _csv_table(text: str) -> _Table:
    lines = list(io.StringIO(text, newline=None))
    delimiter = max(_DELIMITERS, key=lambda candidate: _fit(list(islice(_rows(lines, candidate), _OPENING_ROWS))))
    rows = _rows(lines, delimiter)
    opening = list(islice(rows, _OPENING_ROWS))
    if (place := _heading_row(opening)) is not None:
        headings = list(map(plain, opening[place][1]))
        return _Table(headings, _address_column(headings), chain(opening[place + 1 :], rows))
    first = next((place for place, (_, cells) in enumerate(opening) if "@" in "".join(cells)), None)
    if first is None:
        raise SendledgerError("The file has no email addresses. It needs one a line, or a column headed Email.")
    above = opening[first - 1][1] if first else []
    headings = list(map(plain, above)) if len(above) >= len(opening[first][1]) else []
    return _Table(headings, None, chain(opening[first:], rows), guessed_lines=[line for line, _ in opening[:first]])


def _heading_row(opening: list[_Row]) -> int | None:
    """The widest row that names an address column, since a title may be the word Email too."""
    places = [
        place
        for place, (_, cells) in enumerate(opening)
        if "@" not in "".join(cells) and _address_column(list(map(plain, cells))) is not None
    ]
    return max(places, key=lambda place: sum(map(bool, opening[place][1])), default=None)


def _fit(opening: list[_Row]) -> tuple[int, int]:
    """How well a delimiter splits the file: by the headings that it gives, and then by the addresses."""
    place = _heading_row(opening)
    addresses = sum(_is_address(cell) for _, cells in opening for cell in cells)
    return 0 if place is None else len(opening[place][1]), addresses


def _is_address(cell: str) -> bool:
    try:
        return bool(parse_mailbox(cell))
    except Unsendable:
        return False


def _rows(lines: list[str], delimiter: str) -> Iterator[_Row]:
    """The rows that are not empty."""
    start = 0
    while start < len(lines):
        rest = map(lines.__getitem__, range(start, len(lines)))
        reader = csv.reader(rest, delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            cells, length = next(reader), reader.line_num
        except csv.Error:  # A stray quote must not swallow the rows below it.
            line = lines[start][: csv.field_size_limit()].rstrip("\n")
            cells, length = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)), 1
        if any(cells := [cell.strip() for cell in cells]):
            yield start + 1, cells
        start += length


def _json_table(text: str) -> _Table:
    """A list of addresses or of objects, alone or in the object that an API wraps it in."""
    try:
        found: Any = msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError) as error:
        raise SendledgerError(f"The file starts like JSON, but cannot be read as one document ({error}).") from None
    lists = [found] if isinstance(found, list) else [value for value in found.values() if isinstance(value, list)]
    if len(lists) != 1:
        raise SendledgerError("The JSON must hold one list, of addresses or of objects that each have one.")
    items = [item if isinstance(item, dict) else {"email": item} for item in lists[0]]
    keys = list(islice(dict.fromkeys(key for item in items for key in item), 100))
    rows = (["" if (value := item.get(key)) is None else str(value) for key in keys] for item in items)
    headings = list(map(plain, keys))
    return _Table(headings, _address_column(headings), enumerate(rows, 1), unit="Item")
