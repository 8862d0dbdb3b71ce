"""Filling in the HTML templates."""

from functools import cache
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from components.history.index import parse_time
from components.history.metrics import format_metric, format_number, metric
from components.reports.facts import plain


def render_page(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_finalized,
        optimized=False,  # A template is used once, so compiling it quickly matters more.
    )
    environment.globals.update(format_metric=format_metric, metric=metric)
    environment.filters.update(number=format_number, when=lambda text: f"{parse_time(text):%Y-%m-%d %H:%M} UTC")
    return environment


def _finalized(value: Any) -> Any:
    return plain(value) if isinstance(value, str) and not isinstance(value, Markup) else value
