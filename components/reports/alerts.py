"""Telling people that a benchmark's outcome has changed, that it regressed again, or that it has a new baseline."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from pydantic import ValidationError

from components.connect.secrets import resolve_secret
from components.core.blobs.base import Blobs, StoreError
from components.core.errors import MeshmarkError
from components.core.outcome import Outcome
from components.gate.index import Entry, entries_before, history_folder, read_results
from components.gate.status import has_new_regression
from components.reports.slack import digest_message, post, slack_message
from components.spec.model import Spec
from components.store.result import Comparison, Result, Stored
from components.store.suite_result import SuiteResult

_MOST_REPEATED = 5
_log = logging.getLogger(__name__)


class Unsent(Stored):
    format: int = 1
    headline: str
    run_id: str


def notify(result: Result, spec: Spec, blobs: Blobs) -> str | None:
    """Never raises, since the result stands whatever becomes of the alert. Returns what went wrong, if anything did."""
    if spec.alerts.webhook is None or result.drill or result.outcome is Outcome.CANCELLED:
        return None
    return _why_unsent(partial(_send, spec.alerts.webhook, result, spec, blobs))


def _why_unsent(send: Callable[[], None]) -> str | None:
    try:
        send()
    except Exception as error:
        # Only meshmark's own messages are sure not to hold the URL.
        problem = f"The alert was not sent. {error if isinstance(error, MeshmarkError) else type(error).__name__}"
        _log.warning(problem)
        return problem
    return None


def _send(webhook: str, result: Result, spec: Spec, blobs: Blobs) -> None:
    """An alert stays in the store until it has arrived, so that the next run makes up for a failed one."""
    folder = history_folder(blobs, result.name, "unsent")
    headline = _headline(result, blobs)
    unsent = [f"{folder}/{each}" for each in blobs.children(folder) if not each.startswith(".")]
    if not (headline or unsent):
        return
    missed = [text for each in unsent[-_MOST_REPEATED:] if (text := _unsent_text(blobs, each))]
    if headline:
        unsent.append(f"{folder}/{Entry.of(result).file_name}")
        with suppress(StoreError):
            blobs.write(unsent[-1], Unsent(headline=headline, run_id=result.run_id).model_dump_json().encode())
    post(resolve_secret(webhook, spec), slack_message(headline or f"{result.name}: {result.outcome}", result, missed))
    with suppress(StoreError):
        for each in unsent:
            blobs.remove(each)


def _unsent_text(blobs: Blobs, name: str) -> str | None:
    with suppress(ValidationError):
        unsent = Unsent.model_validate_json(blobs.read(name) or b"")
        return f"{unsent.headline}, in run {unsent.run_id}"
    return None


def _headline(result: Result, blobs: Blobs) -> str | None:
    told = [each for each in entries_before(blobs, result) if not each.is_drill and each.outcome != Outcome.CANCELLED]
    previous = told[-1].outcome if told else Outcome.PASSED
    if result.outcome != previous:
        return f"{result.name}: {result.outcome}" + (f" (was {previous})" if told else "")
    if result.comparison.reset:
        return f"{result.name}: {result.outcome}, with a new baseline"
    if result.outcome is Outcome.REGRESSED:
        earlier = next(read_results(blobs, [told[-1].run_id], lambda _: None), None)
        if has_new_regression(result.comparison, earlier.comparison if earlier else Comparison()):
            return f"{result.name}: {result.outcome} again, with a new regression"
    return None


def send_digest(result: SuiteResult, sections: Sequence[tuple[str, list[str]]], specs: Sequence[Spec]) -> str | None:
    """To each webhook that a spec names, once. Like `notify`, it never raises."""
    message, urls = digest_message(result, sections), set()

    def send(webhook: str, spec: Spec) -> None:
        if (url := resolve_secret(webhook, spec).strip()) not in urls:
            urls.add(url)
            post(url, message)

    by_webhook = {spec.alerts.webhook: spec for spec in specs if spec.alerts.webhook}
    problems = [_why_unsent(partial(send, webhook, spec)) for webhook, spec in by_webhook.items()]
    return " ".join(filter(None, problems)) or None
