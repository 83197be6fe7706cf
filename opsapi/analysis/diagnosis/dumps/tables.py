"""Tables with a tensor in each column."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from opsapi.analysis.diagnosis.dumps import rows
from opsapi.analysis.diagnosis.dumps.rows import Block, is_numbers
from opsapi.errors import ArgumentError
from opsapi.text import cells_of


@dataclass
class Table:
    line: int
    titles: list[str]
    delimiter: str
    cells: list[tuple[int, list[str]]] = field(default_factory=list)
    """Each row, with its line."""

    @classmethod
    def headed(cls, number: int, line: str, following: str) -> Table | None:
        """Start a table, if this line has titles, and the next has cells under them."""
        for delimiter in filter(line.__contains__, ",;\t"):
            titles, below = (cells_of(text, delimiter) for text in (line, following))
            if (
                len(titles) == len(below) > 1
                and any(titles[1:])
                and not any(map(_is_number, titles))
                and any(map(_is_number, below))
            ):
                return cls(number, titles, delimiter)
        return None

    def takes(self, number: int, line: str) -> bool:
        """Add a line, unless the table has ended."""
        cells = cells_of(line, self.delimiter)
        if len(cells) < len(self.titles) and not is_numbers(line):
            return False
        if any(cells[len(self.titles) :]):
            raise ArgumentError("it has more cells than the table has titles")
        if any(cells):
            self.cells.append((number, cells + [""] * len(self.titles)))
        return True

    def blocks(self, known: Callable[[str], bool]) -> Iterator[Block]:
        """Yield the columns, but for those that number the rows or remark on them."""
        for position, title in enumerate(self.titles):
            column = [(line, cells[position]) for line, cells in self.cells]
            while column and not column[-1][1]:
                column.pop()
            cells = [cell for _, cell in column]
            words = 2 * sum(map(_is_number, cells)) <= len(cells)
            if known(title) or not (words or rows.counts(cells)):
                values = [(line, [_value(line, title, cell)]) for line, cell in column]
                yield Block(title, self.line, known(title), rows=values)


def _is_number(cell: str) -> bool:
    """Tell whether a cell has a number that is no word, as "face" could be in hex."""
    return is_numbers(cell) and any(map(str.isdigit, cell))


def _value(line: int, title: str, cell: str) -> str:
    try:
        values = rows.numbers_in(rows.with_decimal_point(cell))
        if len(values) != 1:
            raise ArgumentError(f"the column {title!r} needs one value in each row")
    except ArgumentError as error:
        raise ArgumentError(f"line {line}: {error}") from None
    return values[0]
