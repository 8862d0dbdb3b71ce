"""Waiting for a run that something else has started."""

import time
from collections.abc import Callable
from contextlib import suppress

from components.campaigns.closing import why_abandoned
from components.core.blobs.base import Blobs
from components.core.errors import BadInputError, MeshmarkError, UnavailableError
from components.spec.load import load_spec
from components.steps.claims import claim_of
from components.store.ledger import RUN_ID, Ledger
from components.store.run import Run
from pipelines.api.campaigns import campaign_named
from pipelines.api.results import find_run
from pipelines.dag.yaml_file import DEFAULT_SPEC
from pipelines.engines.registry import open_remote_engine

TO_OPEN_S = 600.0  # An engine may first have to add a node for the step, and pull its image.
_MOST_SEARCHED = 50
_SHORTEST_ENGINE_ID = 16
_LONGEST_PAUSE_S = 5.0


def await_result(blobs: Blobs, text: str, say: Callable[[str], None]) -> str:
    """Returns the run's or the campaign's own id, once it has a result."""
    began, ledger, link, said = time.monotonic(), None, None, ""
    while True:
        waited = time.monotonic() - began
        ledger = ledger or _find(blobs, text, is_last=waited > TO_OPEN_S)
        if not ledger and link:  # It had ended before that look.
            raise UnavailableError(
                f"Its pipeline ended with no run in {blobs.uri()}. The report of its exit task says why: {link}"
            )
        link = None if ledger else _ended_on_kfp(text)
        reason = why_abandoned(ledger) if ledger and not ledger.result() and not ledger.halted() else None
        if ledger and ledger.result():  # It may have come since the look above.
            return ledger.id
        if ledger and reason:
            raise UnavailableError(f"{reason} `meshmark cancel {ledger.id}` closes it.")
        if said != (
            said := f"Waiting for {ledger.id if ledger else text} to {'end' if ledger else 'appear'} in {blobs.uri()}."
        ):
            say(said)
        time.sleep(min(_LONGEST_PAUSE_S, 0.1 + waited / 20))


def _ended_on_kfp(engine_id: str) -> str | None:
    """Its page, if the site's KFP knows it to have ended. A pipeline whose input was refused stores nothing."""
    with suppress(MeshmarkError):
        engine = open_remote_engine("kfp", load_spec(DEFAULT_SPEC))
        if not engine.missing_settings() and not engine.state(engine_id).may_have_steps:
            return engine.link(engine_id)
    return None


def _find(blobs: Blobs, text: str, *, is_last: bool) -> Ledger | None:
    """None if it may be the id of a pipeline whose first step has yet to start."""
    try:
        return campaign_named(blobs, text) or find_run(blobs, text)
    except BadInputError as error:
        if not (RUN_ID.fullmatch(text) and len(text) >= _SHORTEST_ENGINE_ID):
            raise
        latest = (Run(blobs, each) for each in blobs.children("runs")[-_MOST_SEARCHED:] if RUN_ID.fullmatch(each))
        claimed = (
            run for run in (*Run.unfinished(blobs), *latest) if (claim := claim_of(run)) and claim.engine_run_id == text
        )
        if (found := next(claimed, None)) is None and is_last:
            raise UnavailableError(
                f"{error} If its pipeline failed before its first step, the console says why."
            ) from None
        return found
