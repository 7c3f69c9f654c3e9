"""A small table that prints as text, and shows as HTML in a notebook."""

from __future__ import annotations

import html
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

# See-through tints behind text in the page's own colour, so that light and dark themes both work
TINTS = {"sign": "#d55e0055", "exponent": "#009e7355", "mantissa": "#0072b255"}


class Fields(NamedTuple):
    """A cell that holds a number's bits."""

    sign: str
    exponent: str
    mantissa: str

    def __str__(self) -> str:
        return " ".join(self)


Cell: TypeAlias = str | Fields
Row: TypeAlias = Sequence[Cell]


class Section(NamedTuple):
    heading: Row  # may be empty
    rows: Sequence[Row]


@dataclass(frozen=True, repr=False)
class Table:
    title: str
    sections: Sequence[Section]  # they share their columns
    notes: Sequence[str] = ()

    def __repr__(self) -> str:
        rows = [row for heading, body in self.sections for row in (heading, *body)]
        widths = [
            max((len(str(row[column])) for row in rows if column + 1 < len(row)), default=0)
            for column in range(max(map(len, rows)))
        ]
        lines = [self.title]
        for heading, body in self.sections:
            lines += ["", _text_row(heading, widths)] if heading else []
            lines += [_text_row(row, widths) for row in body]
        return "\n".join([*lines, *(["", *self.notes] if self.notes else [])])

    def _repr_html_(self) -> str:
        rows = ""
        for heading, body in self.sections:
            rows += _html_row(heading, "th", "border-bottom:1px solid #8888;padding-top:0.7em")
            rows += "".join(_html_row(row, "td", "font-family:monospace") for row in body)
        notes = "".join(f"<div>{html.escape(note)}</div>" for note in self.notes)
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><b>{html.escape(self.title)}</b>'
            f'<table style="border-collapse:collapse;margin:0.3em 0">{rows}</table>{notes}</div>'
        )


def _text_row(row: Row, widths: list[int]) -> str:
    return "".join(f"  {cell!s:{width}}" for cell, width in zip(row, widths, strict=False)).rstrip()


def _html_row(row: Row, tag: str, style: str) -> str:
    style = f"text-align:left;padding:0.15em 1.2em 0.15em 0;{style}"
    cells = "".join(f'<{tag} style="{style}">{_html_cell(cell)}</{tag}>' for cell in row)
    return f"<tr>{cells}</tr>" if row else ""


def _html_cell(cell: Cell) -> str:
    if not isinstance(cell, Fields):
        return html.escape(cell)
    return "".join(
        f'<span title="{name}" style="background:{TINTS[name]};padding:0 0.3em">{bits}</span>'
        for name, bits in cell._asdict().items()
    )
