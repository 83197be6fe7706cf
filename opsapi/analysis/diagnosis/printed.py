"""Finding the labelled runs of numbers in a log, a C file or a table."""

from __future__ import annotations

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

from opsapi.errors import ArgumentError

_COLOURS = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")
_C_COMMENT = re.compile(r"/\*((?:[^*]|\*(?!/))*+)\*/")
# What PuTTY, Tera Term, minicom, Arduino, Zephyr and ESP-IDF put before each line.
_STAMP = re.compile(
    r"\[[\w /.-]*\d:\d\d[\d:., ]*\] ?(?:<\w+> [\w.]+: )?"
    r"|\d\d:\d\d:\d\d[.\d]* -?> |[IDVWE] \(\d+\) [\w.-]+: "
)
_REMARK = re.compile(r"(?:^|\s)(?://|#)")
_NUMBER = (
    r"(?:[-+]?(?:0x[\da-f]++[ul]*+|[\da-f]++[ul]*+(?![-+.])|nan|inf"
    r"|(?:\d++\.?\d*+|\.\d++)(?:e[-+]?\d++)?f?)|\.\.\.)"
)
_GAP = r"""[\s,;\[\]{}()"'|]"""
_NUMBERS = re.compile(rf"{_GAP}*+(?:{_NUMBER}(?:{_GAP}++|$))*+", re.IGNORECASE)
_TO_SPACES = str.maketrans(dict.fromkeys(""",;[]{}()"'|""", " "))
_ADDRESS = re.compile(
    r"@([\da-f]+)|\[(\d+)\] *[:=]|(\d[\da-fx]*)(?: <[^>]*>)?:", re.IGNORECASE
)
_DECLARATION = re.compile(r"(\w+) *(?:\[[\w *+]*\] *)+[\w ()]*= *(\{.*|)$")
_ELEMENT = re.compile(r"(.*?) ?\[ *(\d+)\] *[:=] *([^\s,;{]+)[,;]?")
_ASIDES = (
    r"""\([^()]*\)|\w+=[^\s:]+|\d+(?:x\d+)+|[\s"']"""
    r"|(?i:outputs?|out|data|values|tensor|scores|hex|u?int\d+(?:_t)?|float\d*)\b"
)
_OPERATOR = r"(?:ADD|(?=\w*[G-Z])[A-Z][A-Z\d_]+)\b"
# What may stand between a label and its values: a shape, a type, an operator's name.
_BETWEEN = re.compile(
    rf"(?:{_ASIDES}|{_OPERATOR}|\[[^][]*\])*+[:=] *(?:{_OPERATOR})?"
    rf"|(?:{_ASIDES}|{_OPERATOR})*+"
)
_LONGEST_LABEL = 2000
_FEW = 4
"""Up to so many numbers after other text, such as a time or a shape, are no tensor."""


@dataclass
class Block:
    """The numbers that follow one label, as they were printed."""

    label: str
    line: int
    known: bool = False
    """Whether the label names a tensor."""
    hex: bool = False
    rows: list[tuple[int, list[str]]] = field(default_factory=list)
    addresses: dict[int, str] = field(default_factory=dict)
    """What some rows said of their own place, by line."""

    @property
    def words(self) -> list[str]:
        """List the numbers, up to any ellipsis."""
        words = [word for _, row in self.rows for word in row]
        return words[: words.index("...")] if "..." in words else words

    def line_of(self, position: int) -> int:
        ends = accumulate(len(row) for _, row in self.rows)
        lines = zip(self.rows, ends, strict=True)
        return next(line for (line, _), end in lines if position < end)


def blocks(text: str, known: Callable[[str], bool]) -> tuple[list[Block], list[int]]:
    """Split a text at its labels. Also return the lines that hold other text."""
    reader = _Reader(known)
    for number, line in enumerate(_lines(text), 1):
        try:
            reader.read(number, line)
        except ArgumentError as error:
            raise ArgumentError(f"line {number}: {error}") from None
    found = [block for block in reader.blocks if block.rows]
    tensors = [block for block in found if not _incidental(block)] or found
    for block in tensors:
        _check_addresses(block)
        _drop_row_numbers(block)
    used = {block.line for block in tensors}
    others = (block for block in reader.blocks if not block.known and block.label)
    return tensors, [block.line for block in others if block.line not in used]


def _lines(text: str) -> Iterator[str]:
    def as_remarks(comment: re.Match[str]) -> str:
        alone = text[comment.end() : comment.end() + 1] in ("\n", "")
        first, *others = comment[1].split("\n")
        return (f" // {first}" if alone else " ") + "\n" * len(others)

    text = _COLOURS.sub("", text)
    text = text.replace("\N{MINUS SIGN}", "-").replace("\N{HORIZONTAL ELLIPSIS}", "...")
    for line in _C_COMMENT.sub(as_remarks, text).split("\n"):
        line = line.strip("\0\x1a")
        stamp = _STAMP.match(line)
        yield line[stamp.end() :] if stamp else line


class _Reader:
    def __init__(self, known: Callable[[str], bool]) -> None:
        self.known = known
        self.blocks = [Block("", 1)]
        self.columns: list[Block] = []
        self.delimiter = ","

    def read(self, number: int, line: str) -> None:
        if ("#" in line or "//" in line) and (remark := _REMARK.search(line)):
            line, said = line[: remark.start()], line[remark.end() :].strip()
            if not line.strip() and (label := self._label(said)):
                self._open(label, number, said)
        text = line.strip()
        if _NUMBERS.fullmatch(text):
            if self.columns:
                self._table_row(number, line)
            else:
                self._row(number, text)
        elif not self._addressed(number, text) and not self._header(number, line):
            self._text(number, text)

    def _open(self, label: str, number: int, line: str = "") -> None:
        is_hex = bool(re.search(r"\bhex\b", line.replace(label, ""), re.IGNORECASE))
        self.blocks.append(Block(label, number, self.known(label), is_hex))
        self.columns = []

    def _row(self, number: int, text: str, address: str | None = None) -> None:
        block = self.blocks[-1]
        if re.search(r"[,;] *[,;]", text.strip(" \t,;")):
            raise ArgumentError("a value is missing between two others")
        if words := _with_decimal_points(text).translate(_TO_SPACES).split():
            block.rows.append((number, words))
        if address is not None:
            block.addresses[number] = address

    def _addressed(self, number: int, text: str) -> bool:
        address = _ADDRESS.match(text)
        if not (address and _NUMBERS.fullmatch(text, address.end())):
            return False
        self._row(number, text[address.end() :], next(filter(None, address.groups())))
        return True

    def _header(self, number: int, line: str) -> bool:
        """Start a table, if this line has a title for each of several columns."""
        for delimiter in ",;\t":
            titles = [cell.strip() for cell in _cells(line, delimiter)]
            named = [title for title in titles if title]
            if len(titles) < 2 or any(map(_NUMBERS.fullmatch, named)):
                continue
            if any(map(self.known, named)) or (len(titles) == 2 and " " not in line):
                self.columns = [Block(t, number, self.known(t)) for t in titles]
                self.blocks += self.columns
                self.delimiter = delimiter
                return True
        return False

    def _table_row(self, number: int, line: str) -> None:
        cells = _cells(line, self.delimiter)
        if any(map(str.strip, cells[len(self.columns) :])):
            raise ArgumentError("it has more cells than the table has titles")
        filled = max(len(column.rows) for column in self.columns)
        for column, cell in zip(self.columns, cells, strict=False):
            words = _cell(cell).translate(_TO_SPACES).split()
            if len(words) > 1 or (words and len(column.rows) < filled):
                raise ArgumentError(
                    f"the column {column.label!r} needs one value in each row"
                )
            if words:
                column.rows.append((number, words))

    def _text(self, number: int, text: str) -> None:
        last = self.blocks[-1]
        if element := _ELEMENT.fullmatch(text):
            label, index, values = element.groups()
            if _NUMBERS.fullmatch(values):
                if label != last.label or int(index) == 0:
                    self._open(label, number)
                return self._row(number, values, index)
        if declared := _DECLARATION.search(text[:_LONGEST_LABEL]):
            label, values = declared[1], text[declared.start(2) :]
            if self.known(label) or last.rows or not last.known:
                self._open(label, number)
        elif label := self._label(text):
            values = _after(label, text)
            self._open(label, number, text.removesuffix(values))
        else:
            label, values = re.split(r"[:=](?=[^:=]*$)|$", text, maxsplit=1)
            if not _NUMBERS.fullmatch(values):
                label, values = text, ""
            self._open(label.strip() or text, number, label)
        if not _NUMBERS.fullmatch(values):
            raise ArgumentError(f"{_stray(values)!r} is not a number")
        return self._row(number, values)

    def _label(self, text: str) -> str | None:
        """Return the start of a line that names a tensor, if only numbers follow."""
        start = len(text) - len(text.lstrip("\"'-=*> "))
        ends = re.finditer(r"""[\s,;:=("'[]|$""", text[:_LONGEST_LABEL])
        for end in reversed([found.start() for found in ends]):
            label = text[start:end].strip()
            # In "output 0 7 9", all three are values.
            listed = re.match(r"(?i:in|out)put \d+ +[-\d]", text[start:])
            if self.known(label) and not (listed and " " in label):
                first = _after(label, text).translate(_TO_SPACES).split(None, 1)[:1]
                if all(map(_NUMBERS.fullmatch, first)):
                    return label
        return None


def _stray(text: str) -> str:
    """Return the first word of a text that is no number, cut short."""
    words = text.translate(_TO_SPACES).split()
    return next((w for w in words if not _NUMBERS.fullmatch(w)), text)[:40]


def _after(label: str, text: str) -> str:
    """Return what follows a label and its asides, such as a shape and a type."""
    rest = text.partition(label)[2].rstrip("-=*< ")
    return _BETWEEN.sub("", rest, count=1)


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return [line]


def _with_decimal_points(text: str) -> str:
    """Rewrite the decimal commas of a row whose cells are set apart otherwise."""
    if "," not in text or "}" in text:
        return text
    delimiter = ";" if ";" in text.rstrip(";") else "\t" if "\t" in text else ","
    if (delimiter == "," and '"' not in text) or re.search(r",\s", text):
        return text
    return " ".join(map(_cell, _cells(text, delimiter)))


def _cell(cell: str) -> str:
    if re.fullmatch(r"\s*-?[1-9]\d?,\d{3}\s*", cell):
        raise ArgumentError(
            f"the comma in {cell.strip()!r} may mark decimals or thousands; save the "
            "numbers with neither"
        )
    return cell.replace(",", ".") if cell.count(",") == 1 else cell


def _incidental(block: Block) -> bool:
    """Tell whether these are a few numbers in a sentence, or a table's row numbers."""
    if block.known:
        return False
    if len(block.rows) == 1 and block.rows[0][0] == block.line:
        return bool(block.label) and len(block.words) <= _FEW
    return all(len(row) == 1 for _, row in block.rows) and _counts(block.words or [""])


def _counts(words: Sequence[str]) -> bool:
    """Tell whether these count up from 0 or 1."""
    return words[0] in ("0", "1") and all(
        word == str(count) for count, word in enumerate(words, int(words[0]))
    )


def _drop_row_numbers(block: Block) -> None:
    """Drop a first column that numbers the rows, and a row that numbers the others."""
    (_, first), *others = block.rows
    titled = bool(others) and len(others[0][1]) == len(first) + 1 and _counts(first)
    rows = others if titled else block.rows
    widths = {len(row) for _, row in rows}
    table = (titled or len(rows) > 2) and len(widths) == 1 and min(widths) > 1
    if table and _counts([row[0] for _, row in rows]):
        block.rows = [(line, row[1:]) for line, row in rows]


def _check_addresses(block: Block) -> None:
    """Refuse rows that do not follow each other: a lost one would shift the rest."""
    if not block.addresses:
        return
    lengths = dict.fromkeys(block.addresses, 0) | {n: len(r) for n, r in block.rows}
    lines = sorted(lengths)
    before = dict(zip(lines, accumulate(map(lengths.__getitem__, lines), initial=0)))  # noqa: B905
    in_memory = len(next(iter(block.addresses.values()))) >= 8
    units = (1, 2, 4, 8) if in_memory else (1, len(block.rows[0][1][0]) // 2 or 1)
    failures = [
        _out_of_step(block.addresses, before, base, unit, in_memory)
        for base in (16, 10)
        for unit in units
    ]
    if all(failures):
        line = max(failures)
        raise ArgumentError(
            f"line {line}: the position {block.addresses[line]} does not follow from "
            "the lines before it; one may be lost. To name a tensor, write 'tensor N:'"
        )


def _out_of_step(
    addresses: dict[int, str],
    before: dict[int, int],
    base: int,
    unit: int,
    anywhere: bool,
) -> int:
    """Return the first line whose address is off when read like this, or 0.

    The first address must be 0, unless it may be ``anywhere``.
    """
    origin = None if anywhere else 0
    for line, address in addresses.items():
        try:
            start = int(address, base) - unit * before[line]
        except ValueError:
            return line
        origin = start if origin is None else origin
        if start != origin:
            return line
    return 0
