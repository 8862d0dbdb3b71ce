"""A run's report as one HTML page."""

from html import escape

from components.evaluation.series import Series
from components.store.result import Result


def render_html(result: Result, series: Series) -> str:
    return f"<!doctype html><title>{escape(result.name)}</title><h1>{result.outcome}</h1><p>{escape(result.reason)}</p>"
