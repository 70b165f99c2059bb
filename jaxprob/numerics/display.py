"""Small tables, as text and as HTML."""

import html
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

Rows = Sequence[Sequence[str]]
_MOST_ITEMS, _MOST_LETTERS = 6, 30


def as_text(rows: Rows, numbers: bool = False) -> str:
    """Align the columns; all but the first to the right, if they hold `numbers`."""
    rows = [[_on_one_line(cell) for cell in row] for row in rows]
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    align = str.rjust if numbers else str.ljust
    lines = ("  ".join([name.ljust(first), *map(align, cells, widths)]) for name, *cells in rows)
    return "\n".join(line.rstrip() for line in lines)


def as_html(rows: Rows, caption: str | None = None, notes: Iterable[str] = ()) -> str:
    """With no `caption`, the first row is a header. The first column always is."""

    def tag(name: str, text: str) -> str:
        return f"<{name}>{html.escape(text)}</{name}>"

    def line(cells: Sequence[str], header: bool) -> str:
        own = (tag("th" if header or not j else "td", cell) for j, cell in enumerate(cells))
        return f"<tr>{''.join(own)}</tr>"

    body = "".join(line(row, caption is None and not index) for index, row in enumerate(rows))
    top, below = tag("caption", caption) if caption else "", (tag("p", note) for note in notes)
    # These classes keep a notebook from reading dollar signs in a user's names as mathematics.
    opening = '<div class="tex2jax_ignore mathjax_ignore">'
    return f"{opening}<table>{top}{body}</table>{''.join(below)}</div>"


def listing(items: Sequence[Any]) -> str:
    """Show the first few items, and how many there are if that is more."""
    shown = ", ".join(map(_short, items[:_MOST_ITEMS]))
    return shown if len(items) <= _MOST_ITEMS else f"{shown}, ... ({len(items):,} in all)"


def values_of(array: Any) -> str:
    """Show a number or a vector, and only the shape of anything larger."""
    if np.ndim(array) > 1:
        return " × ".join(map(str, array.shape)) + " array"
    return listing(np.atleast_1d(array).tolist())


def _short(item: Any) -> str:
    text = f"{item:.5g}" if isinstance(item, float) else str(item)
    return text if len(text) <= _MOST_LETTERS else text[: _MOST_LETTERS - 3] + "..."


def _on_one_line(text: str) -> str:
    return text if text.isprintable() else repr(text)[1:-1]
