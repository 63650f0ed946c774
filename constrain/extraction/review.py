"""Results as HTML, for a notebook or a page: each text with its values marked, and the least sure first.

Invariant: whatever comes from a text, a schema or an error passes through `escape`.
"""

import json
from collections.abc import Sequence
from html import escape
from itertools import pairwise
from typing import Any, TypeAlias

from constrain.extraction.findings import Field, Findings, field_name

NamedResult: TypeAlias = tuple[str, Findings | Exception]

_UNSURE, _SURE = 0.5, 0.8
_ALTERNATIVES_SHOWN = 3
_CONTEXT = 300
"""Characters that are shown on either side of a value. A longer stretch between two values is folded."""

_STYLE = """
.constrain { font: 15px/1.5 system-ui, sans-serif; max-width: 64em; }
.constrain section { border-top: 1px solid #8886; padding: .6em 0 1em; }
.constrain h2 { font-size: 1em; margin: 0 0 .3em; }
.constrain .text { white-space: pre-wrap; overflow-wrap: anywhere; line-height: 1.9; margin-bottom: .5em; }
.constrain mark { color: inherit; border-radius: 3px; padding: 2px 0; }
.constrain mark[data-name]::after { content: attr(data-name); font-size: .7em; opacity: .75; padding: 0 .4em; }
.constrain summary, .constrain .aside { opacity: .75; }
.constrain .sure { background: #2a9d8f40; }
.constrain .middling { background: #e9b44c60; }
.constrain .unsure { background: #e4572e55; }
.constrain table { border-collapse: collapse; width: 100%; table-layout: fixed; }
.constrain th, .constrain td { text-align: left; vertical-align: top; padding: .15em .5em; overflow-wrap: anywhere; }
.constrain th:nth-child(3) { width: 6.5em; }
"""


def page(rows: Sequence[NamedResult], title: str) -> str:
    """It stands alone, and may neither load nor run anything."""
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">"
        '<meta name="viewport" content="width=device-width"><meta name="color-scheme" content="light dark">'
        f'<title>{escape(title)}</title></head><body class="constrain" style="margin: 1em auto; padding: 0 1em">'
        f"<h1>{escape(title)}</h1><p>The least sure come first. Probabilities rank values, and are not calibrated.</p>"
        f"{fragment(rows)}</body></html>\n"
    )


def fragment(rows: Sequence[NamedResult], most: int | None = None) -> str:
    shown = sorted(rows, key=lambda row: _sureness(row[1]))[:most]
    rest = f"<p>{len(rows) - len(shown):,} surer rows are not shown.</p>" if len(shown) < len(rows) else ""
    return framed("\n".join(_section(*row) for row in shown) + rest)


def framed(html: str) -> str:
    """Notebooks would set what stands between two dollar signs as mathematics."""
    return f'<style>{_STYLE}</style><div class="constrain tex2jax_ignore mathjax_ignore">{html}</div>'


def shown_value(value: Any) -> str:
    return "not stated" if value is None else json.dumps(value, ensure_ascii=False)


def _sureness(result: Findings | Exception) -> float:
    if isinstance(result, Exception):
        return -1.0
    return min((field.probability for field in (result.left_out | result.fields).values()), default=1.0)


def _section(name: str, result: Findings | Exception) -> str:
    heading = f"<h2>{escape(name)}</h2>" if name else ""
    if isinstance(result, Exception):
        return f'<section>{heading}<span class="unsure">{escape(str(result))}</span></section>'
    fields = sorted((result.left_out | result.fields).items(), key=lambda pair: pair[1].probability)
    lines = "".join(_line(at, field, at in result.left_out) for at, field in fields)
    header = "<tr><th>Field<th>Value<th>Probability<th>Alternatives</tr>"
    text = f'<div class="text" dir="auto">{_marked(result)}</div>'
    return f"<section>{heading}{text}<table>{header}{lines}</table></section>"


def _line(pointer: str, field: Field, is_left_out: bool) -> str:
    notes = [*field.flags, *["left out"] * (is_left_out and field.value is not None)]
    others = [(value, chance) for value, chance in field.alternatives if value != field.value and chance >= 0.005]
    listed = "<br>".join(f"{_value(value)} {chance:.2f}" for value, chance in others[:_ALTERNATIVES_SHOWN])
    return (
        f"<tr><td>{escape(field_name(pointer))}<td>{_value(field.value)} <b>{', '.join(notes)}</b>"
        f'<td class="{_grade(field)}">{field.probability:.2f}<td class="aside">{listed}</tr>'
    )


def _value(value: Any) -> str:
    return f"<i>{shown_value(value)}</i>" if value is None else f"<bdi>{escape(shown_value(value))}</bdi>"


def _grade(field: Field) -> str:
    return (
        "unsure" if field.probability < _UNSURE or field.flags else "sure" if field.probability >= _SURE else "middling"
    )


def _marked(result: Findings) -> str:
    """Spans can overlap, so the text is cut at every edge."""
    spans = [(field.span, at, field) for at, field in result.fields.items() if field.span]
    edges = sorted({0, len(result.text), *(edge for span, _, _ in spans for edge in span)})
    parts = []
    for start, end in pairwise(edges):
        text = result.text[start:end]
        if over := [each for each in spans if each[0][0] <= start < each[0][1]]:
            names = escape(", ".join(field_name(at) for span, at, _ in over if span[1] == end))
            least = min((field for _, _, field in over), key=lambda field: field.probability)
            parts.append(f'<mark class="{_grade(least)}" data-name="{names}">{escape(text)}</mark>')
        elif len(text) > 4 * _CONTEXT:
            head, middle, tail = map(escape, (text[:_CONTEXT], text[_CONTEXT:-_CONTEXT], text[-_CONTEXT:]))
            parts.append(
                f"{head}<details><summary>{len(text) - 2 * _CONTEXT:,} characters</summary>{middle}</details>{tail}"
            )
        else:
            parts.append(escape(text))
    return "".join(parts)
