"""Telling people that a benchmark's outcome has changed, or that its baseline starts afresh."""

import sys

from components.errors import MeshmarkError
from components.history.comparison import Comparison
from components.history.index import entries_before
from components.outcome import Outcome
from components.spec.model import Spec
from components.store.blobs import Blobs
from components.store.result import Result


def notify(result: Result, spec: Spec, blobs: Blobs) -> str | None:
    """Never raises, since the result stands whatever becomes of the alert. Returns what went wrong, if anything did."""
    if spec.alerts.webhook is None or result.drill or result.outcome is Outcome.CANCELLED:
        return None
    try:
        if headline := _headline(result, blobs):
            from components.alerts.slack import post, slack_message
            from components.secrets import resolve_secret

            post(resolve_secret(spec.alerts.webhook, spec), slack_message(headline, result))
    except Exception as error:
        # Only meshmark's own messages are sure not to hold the URL.
        problem = f"The alert was not sent. {error if isinstance(error, MeshmarkError) else type(error).__name__}"
        print(problem, file=sys.stderr, flush=True)
        return problem
    return None


def _headline(result: Result, blobs: Blobs) -> str | None:
    told = [each for each in entries_before(blobs, result) if not each.is_drill and each.outcome != Outcome.CANCELLED]
    previous = told[-1].outcome if told else Outcome.PASSED
    if result.outcome != previous:
        return f"{result.name}: {result.outcome}" + (f" (was {previous})" if told else "")
    if Comparison.of(result).reset:
        return f"{result.name}: {result.outcome}, with a new baseline"
    return None
