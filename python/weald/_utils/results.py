"""The base class of result objects, which print as tables, and number formatting."""

import html
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, dataclass_transform

import numpy as np

if TYPE_CHECKING:
    import pandas

#: A longer table prints only its first and last 10 rows.
_MAX_PRINTED_ROWS = 40


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field,))
class Result:
    """Each subclass is a frozen dataclass."""

    def __init_subclass__(cls) -> None:
        dataclass(cls, frozen=True, repr=False, eq=False)

    def _get_columns(self) -> dict[str, Any]:
        """Return the table as columns of equal length. The default is the array fields."""
        return {name: values for name, values in vars(self).items() if np.ndim(values)}

    def _get_heading(self) -> str:
        return ""

    # Without the quotes, `inspect.signature` would fail on the name.
    def to_frame(self) -> "pandas.DataFrame":  # noqa: UP037
        """Return the printed table, with all of its rows, as a pandas DataFrame."""
        import pandas

        return pandas.DataFrame(self._get_columns())

    def __repr__(self) -> str:
        columns = [_format_column(name, values) for name, values in self._get_columns().items()]
        lines = ["  ".join(cells).rstrip() for cells in zip(*columns, strict=True)]
        return "\n".join([self._get_heading(), *lines]).lstrip("\n")

    def _repr_html_(self) -> str:
        """Render the printed table for a notebook."""
        columns = [_format_cells(name, values) for name, values in self._get_columns().items()]
        rows = [
            "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells)
            for index, cells in enumerate(zip(*columns, strict=True))
            for tag in ["td" if index else "th"]
        ]
        heading = html.escape(self._get_heading().strip()).replace("\n", "<br>")
        table = f"<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>"
        # The classes stop MathJax from reading dollar signs in labels as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore"><p>{heading}</p>{table}</div>'


def format_value(value: Any, digits: int = 4) -> str:
    """Format a float with at least ``digits`` significant digits, or any other value by `str`."""
    if not isinstance(value, float | np.floating):
        return str(value)
    is_large = 10 ** (digits - 1) <= abs(float(value)) < 1e12
    return f"{value:,.0f}" if is_large else f"{value:,.{digits}g}"


def count_significant_digits(values: Any) -> int:
    """Count the digits that distinguish ``values``, whose range may be small for their size."""
    numbers = np.asarray(values)
    numbers = numbers[np.isfinite(numbers)] if numbers.dtype.kind == "f" else np.zeros(0)
    if len(numbers) < 2 or np.ptp(numbers) <= 1e-12 * np.abs(numbers).max():
        return 4
    return max(4, 3 + int(np.log10(np.abs(numbers).max() / np.ptp(numbers))))


def _format_cells(name: str, values: Any) -> list[str]:
    digits = count_significant_digits(values) if isinstance(values, np.ndarray) else 4
    if len(values) > _MAX_PRINTED_ROWS:
        values = [*values[:10], "…", *values[-10:]]
    return [str(name), *(format_value(value, digits) for value in values)]


def _format_column(name: str, values: Any) -> list[str]:
    cells, is_text = _format_cells(name, values), len(values) > 0 and isinstance(values[0], str)
    width = max(map(len, cells))
    return [cell.ljust(width) if is_text else cell.rjust(width) for cell in cells]
