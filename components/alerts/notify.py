"""Telling people that a benchmark's outcome has changed, or that its baseline starts afresh."""

import sys
from contextlib import suppress

from pydantic import ValidationError

from components.errors import MeshmarkError
from components.history.comparison import Comparison
from components.history.index import Entry, entries_before, history_folder
from components.outcome import Outcome
from components.spec.model import Spec
from components.store.blobs import Blobs, StoreError
from components.store.result import Result, Stored

_MOST_REPEATED = 5


class Unsent(Stored):
    format: int = 1
    headline: str
    run_id: str


def notify(result: Result, spec: Spec, blobs: Blobs) -> str | None:
    """Never raises, since the result stands whatever becomes of the alert. Returns what went wrong, if anything did."""
    if spec.alerts.webhook is None or result.drill or result.outcome is Outcome.CANCELLED:
        return None
    try:
        _send(spec.alerts.webhook, result, spec, blobs)
    except Exception as error:
        # Only meshmark's own messages are sure not to hold the URL.
        problem = f"The alert was not sent. {error if isinstance(error, MeshmarkError) else type(error).__name__}"
        print(problem, file=sys.stderr, flush=True)
        return problem
    return None


def _send(webhook: str, result: Result, spec: Spec, blobs: Blobs) -> None:
    """An alert stays in the store until it has arrived, so that the next run makes up for a failed one."""
    folder = history_folder(result.name, "unsent")
    headline = _headline(result, blobs)
    unsent = [f"{folder}/{each}" for each in blobs.children(folder) if not each.startswith(".")]
    if not (headline or unsent):
        return
    from components.alerts.slack import post, slack_message
    from components.secrets import resolve_secret

    missed = [text for each in unsent[-_MOST_REPEATED:] if (text := _recalled(blobs, each))]
    if headline:
        unsent.append(f"{folder}/{Entry.of(result).file_name}")
        with suppress(StoreError):
            blobs.write(unsent[-1], Unsent(headline=headline, run_id=result.run_id).model_dump_json().encode())
    post(resolve_secret(webhook, spec), slack_message(headline or f"{result.name}: {result.outcome}", result, missed))
    with suppress(StoreError):
        for each in unsent:
            blobs.remove(each)


def _recalled(blobs: Blobs, name: str) -> str | None:
    with suppress(ValidationError):
        unsent = Unsent.model_validate_json(blobs.read(name) or b"")
        return f"{unsent.headline}, in run {unsent.run_id}"
    return None


def _headline(result: Result, blobs: Blobs) -> str | None:
    told = [each for each in entries_before(blobs, result) if not each.is_drill and each.outcome != Outcome.CANCELLED]
    previous = told[-1].outcome if told else Outcome.PASSED
    if result.outcome != previous:
        return f"{result.name}: {result.outcome}" + (f" (was {previous})" if told else "")
    if Comparison.of(result).reset:
        return f"{result.name}: {result.outcome}, with a new baseline"
    return None
