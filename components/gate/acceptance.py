"""Accepting a run's speed as the new normal. The run's own result is never rewritten."""

from datetime import UTC, datetime

from components.core.blobs.base import Blobs
from components.core.errors import BadInputError
from components.gate.gate_state import discard_gate_state
from components.gate.index import Entry, history_folder, record
from components.gate.key import in_baseline
from components.store.ledger import checked_run_id
from components.store.result import Result, Stored


class Acceptance(Stored):
    format: int = 1
    at: str
    note: str = ""


def accepted_runs(blobs: Blobs, name: str) -> set[str]:
    return {each.removesuffix(".json") for each in blobs.children(history_folder(name, "accepted"))}


def accept(blobs: Blobs, result: Result, note: str = "") -> bool:
    """Starts the baseline again at this run. False if it had been accepted already."""
    if not in_baseline(result):
        kind = "a drill" if result.drill else result.outcome.value
        raise BadInputError(
            f"The run {result.run_id} was {kind}, so it cannot start a baseline. Accept one that regressed: "
            f"`meshmark history '{result.name}'` lists them."
        )
    record(blobs, result)
    acceptance = Acceptance(at=datetime.now(UTC).isoformat(timespec="seconds"), note=note)
    created = blobs.create(_name(result), acceptance.model_dump_json().encode())
    if created:
        discard_gate_state(blobs, result.name, Entry.of(result))
    return created


def withdraw(blobs: Blobs, result: Result) -> bool:
    """Undoes `accept`. False if the run was not accepted."""
    if blobs.read(_name(result)) is None:
        return False
    blobs.remove(_name(result))
    discard_gate_state(blobs, result.name, Entry.of(result))
    return True


def _name(result: Result) -> str:
    return f"{history_folder(result.name, 'accepted')}/{checked_run_id(result.run_id)}.json"
