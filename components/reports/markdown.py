"""A run's summary as Markdown."""

from components.store.result import Result


def render_markdown(result: Result) -> str:
    return f"## {result.outcome}\n\n    {result.name}: {' '.join(result.reason.split())}\n"
