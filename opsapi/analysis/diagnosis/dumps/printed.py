"""Finding the labelled runs of numbers in a log, a C file or a table."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from itertools import pairwise

from opsapi.analysis.diagnosis.dumps import rows
from opsapi.analysis.diagnosis.dumps.labels import is_generic
from opsapi.analysis.diagnosis.dumps.rows import Block, is_numbers, words_of
from opsapi.analysis.diagnosis.dumps.tables import Table
from opsapi.errors import ArgumentError

# A terminal's colours, what NumPy's repr adds, and Excel's hint of the delimiter.
_DECORATIONS = re.compile(
    r"\x1b\[[\d;?]*[A-Za-z]|array\((?=\[)|\],\s*(?:shape=\([\d, ]*\),\s*)?dtype=\w+\)"
    r"|\Asep=."
)
_C_COMMENT = re.compile(r"/\*((?:[^*]|\*(?!/))*+)(\*/)?")
# What Tera Term, minicom, Arduino, Zephyr and ESP-IDF put before each line.
_STAMP = re.compile(
    r"\[[\w /.-]*\d:\d\d[\d:., ]*\] ?(?:<\w+> [\w.]+: )?"
    r"|\d\d:\d\d:\d\d[.\d]* -?> |[IDVWE] \(\d+\) [\w.-]+: "
)
_NO_VALUE = re.compile(r"#(?:N/A|DIV/0|VALUE|REF|NAME|NUM)\b|^N/A\b")
_REMARK = re.compile(r"(?:^|\s)(?://|#)")
_ADDRESS = re.compile(
    r"@([\da-f]+)|\[(\d+)\] *[:=]|(\d[\da-fx]*)(?: <[^>]*>)?:", re.IGNORECASE
)
_DECLARATION = re.compile(r"\b(\w+) *(?:\[[\w *+]*\] *)+[\w ()]*= *(\{.*|)$")
_ELEMENT = re.compile(r"(.*?) ?\[ *(\d+)\] *[:=] *([^\s,;{=:]++)[,;]?")
_ASIDES = (
    r"""\([^()]*\)|\w+=[^\s:]+|[1-9]\d*(?:x\d+)+|[\s"']"""
    r"|(?i:outputs?|out|data|values|tensor|scores|hex|u?int\d+(?:_t)?|float\d*)\b"
)
_OPERATOR = r"(?:ADD|(?=\w*[G-Z])[A-Z][A-Z\d_]+)\b"
# What may stand between a label and its values: a shape, a type, an operator's name.
_BETWEEN = re.compile(
    rf"(?:{_ASIDES}|{_OPERATOR}|\[[^][]*\])*+[:=] *(?:{_OPERATOR})?"
    rf"|(?:{_ASIDES}|{_OPERATOR})*+"
)
_LAYER = re.compile(r"(?:layer|op|operator|node)\W*\d+$", re.IGNORECASE)
_LONGEST_LABEL = 2000
_FEW = 4
"""Up to so many numbers in other text, such as a time or a shape, are no tensor."""


def blocks(text: str, known: Callable[[str], bool]) -> tuple[list[Block], list[int]]:
    """Split a text at its labels. Also return the lines that hold other text."""
    reader = _Reader(known)
    for (number, line), (_, following) in pairwise([*_lines(text), (0, "")]):
        try:
            reader.read(number, line, following)
        except ArgumentError as error:
            raise ArgumentError(f"line {number}: {error}") from None
    columns = [block for table in reader.tables for block in table.blocks(known)]
    found = [block for block in (*reader.blocks, *columns) if _has_values(block)]
    in_c = any(block.known and block.declared for block in found)
    found = [block for block in found if block.known or not (in_c and block.declared)]
    tensors = [block for block in found if not _incidental(block)] or found
    for block in tensors:
        block.check_addresses()
        block.drop_row_numbers()
    used = {block.line for block in tensors}
    others = (block for block in reader.blocks if block.label and not block.known)
    return tensors, [block.line for block in others if block.line not in used]


def _lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield the lines that are not blank, with their numbers."""

    def as_remarks(comment: re.Match[str]) -> str:
        if not comment[2]:  # It never ends, and so nor does any later one.
            return comment[0]
        alone = text[comment.end() : comment.end() + 1] in ("\n", "")
        first, *others = comment[1].split("\n")
        return (f" // {first}" if alone else " ") + "\n" * len(others)

    text = _DECORATIONS.sub("", text).replace("\N{NO-BREAK SPACE}", " ")
    text = text.replace("\N{MINUS SIGN}", "-").replace("\N{HORIZONTAL ELLIPSIS}", "...")
    for number, line in enumerate(_C_COMMENT.sub(as_remarks, text).split("\n"), 1):
        line = line.strip("\0\x1a")
        stamp = _STAMP.match(line)
        line = line[stamp.end() :] if stamp else line
        if line.strip():
            yield number, line


class _Reader:
    def __init__(self, known: Callable[[str], bool]) -> None:
        self.known = known
        self.blocks = [Block("", 1)]
        self.tables: list[Table] = []
        self._in_table = False

    def read(self, number: int, line: str, following: str) -> None:
        self._in_table = self._in_table and self.tables[-1].takes(number, line)
        if self._in_table:
            return
        if is_numbers(line):
            return self._row(number, rows.split(line.strip()), line)
        if missing := _NO_VALUE.search(line):
            raise ArgumentError(f"{missing[0]!r} is not a number")
        if remark := _REMARK.search(line):
            if line[: remark.start()].strip():
                return self.read(number, line[: remark.start()], following)
            return self._remark(number, line[remark.end() :].strip())
        text = line.strip()
        if (address := _ADDRESS.match(text)) and is_numbers(text[address.end() :]):
            self.blocks[-1].addresses[number] = next(filter(None, address.groups()))
            return self._row(number, rows.split(text[address.end() :]), text)
        if table := Table.headed(number, line, following):
            self._open("", number)
            self.tables.append(table)
            self._in_table = True
        else:
            self._row(number, rows.numbers_in(self._text(number, text)), text)

    def _open(self, label: str, number: int, line: str = "") -> None:
        is_hex = bool(re.search(r"\bhex\b", line.replace(label, ""), re.IGNORECASE))
        self.blocks.append(Block(label, number, self.known(label), is_hex))

    def _row(self, number: int, words: list[str], text: str) -> None:
        if words:
            self.blocks[-1].rows.append((number, words))
        if self.blocks[-1].declared and re.search(r"\} *;", text):
            self._open("", number + 1)

    def _remark(self, number: int, said: str) -> None:
        """Take a remark for a label: after numbers, even one that is not known."""
        last = self.blocks[-1]
        if label := self._label(said):
            self._open(label, number, said)
        elif last.rows and not (last.declared or is_numbers(said)):
            self._open(said, number)

    def _text(self, number: int, text: str) -> str:
        """Take the label from a line, and return what should be its values."""
        last = self.blocks[-1]
        if (element := _ELEMENT.fullmatch(text)) and is_numbers(element[3]):
            if element[1] != last.label or not element[2].strip("0"):
                self._open(element[1], number)
            self.blocks[-1].addresses[number] = element[2]
            return element[3]
        if declared := _DECLARATION.search(text[:_LONGEST_LABEL]):
            captioned = last.known and not last.rows and last.line == number - 1
            if not captioned:
                self._open(declared[1], number)
            self.blocks[-1].declared = True
            return text[declared.start(2) :]
        if label := self._label(text):
            values = _after(label, text)
            if _LAYER.match(last.label) and not last.rows and is_generic(label):
                # Under a layer's heading, this is that layer's input or output.
                label = f"{last.label} {label}"
            self._open(label, number, text.removesuffix(values))
            return values
        label, values = _unknown(text)
        self._open(label, number, label)
        return values

    def _label(self, text: str) -> str | None:
        """Return the start of a line that names a tensor, if no word follows it."""
        start = len(text) - len(text.lstrip("\"'-=*> "))
        ends = re.finditer(r"""[\s,;:=("'[]|$""", text[:_LONGEST_LABEL])
        # In "output 0 7 9", all three are values.
        listed = re.match(r"(?i:in|out)put \d+ +[-\d]", text[start:])
        for end in reversed([found.start() for found in ends]):
            label = text[start:end].strip()
            if not self.known(label) or (listed and " " in label):
                continue
            if all(map(is_numbers, words_of(_after(label, text)[:100])[:1])):
                return label
        return None


def _after(label: str, text: str) -> str:
    """Return what follows a label and its asides."""
    return _BETWEEN.sub("", text.partition(label)[2].rstrip("-=*< "), count=1)


def _unknown(text: str) -> tuple[str, str]:
    """Split a line that names no tensor into its words and the numbers after them."""
    cut = max(text.rfind(":"), text.rfind("="))
    if cut > 0 and is_numbers(text[cut + 1 :]):
        return text[:cut].strip(), text[cut + 1 :]
    words = words_of(text)
    if sum(map(is_numbers, words)) > max(_FEW, len(words) / 2):
        raise ArgumentError(
            f"{rows.stray(text)!r} is not a number, and does not start a tensor's label"
        )
    return text, ""


def _has_values(block: Block) -> bool:
    return bool(block.rows) and block.rows[0][1][0] != "..."


def _incidental(block: Block) -> bool:
    """Tell whether these are just a few numbers in a sentence."""
    in_line = len(block.rows) == 1 and block.rows[0][0] == block.line
    return (
        bool(block.label) and in_line and not block.known and len(block.words) <= _FEW
    )
