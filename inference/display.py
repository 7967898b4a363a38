"""A fit's report, as text and as notebook HTML."""

import textwrap
from html import escape

import numpy as np
import pandas as pd

from npbayes.inference.diagnostics import Report

_LIMITS = {"max_rows": 12, "max_cols": 10}


def number(value: float) -> str:
    """Write a number with four significant digits, and no exponent where people would not use one."""
    if value == 0 or not 1e-4 <= abs(value) < 1e9:
        return f"{value:.4g}"
    return f"{value:.{max(0, 3 - int(np.floor(np.log10(abs(value)))))}f}"


def some(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def as_text(title: str, facts: dict[str, str], table: pd.DataFrame, report: Report) -> str:
    width = max(map(len, facts)) + 2
    lines = [
        textwrap.fill(text, 110, initial_indent=f"  {label:<{width}}", subsequent_indent=" " * (width + 2))
        for label, text in facts.items()
    ]
    tabulated = table.to_string(float_format=number, line_width=108, **_LIMITS)
    return "\n".join([title, *lines, "", textwrap.indent(tabulated, "  "), "", repr(report)])


def as_html(title: str, facts: dict[str, str], table: pd.DataFrame, report: Report) -> str:
    cell = 'style="text-align:left;vertical-align:top"'
    rows = "".join(f"<tr><th {cell}>{escape(k)}</th><td {cell}>{escape(text)}</td></tr>" for k, text in facts.items())
    tabulated = table.to_html(float_format=number, border=0, **_LIMITS)
    # The classes stop Jupyter from reading a pair of dollar signs in users' labels as mathematics.
    body = f"<b>{escape(title)}</b><table>{rows}</table>{tabulated}{report._repr_html_()}"
    return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'
