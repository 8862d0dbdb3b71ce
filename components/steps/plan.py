"""What `build-image` and `check-ready` each do first: resolve the spec, and open the run or find it open."""

import os
import re
from collections.abc import Callable
from contextlib import suppress

from components.core.blobs.base import Blobs, StoreError
from components.core.blobs.store import open_blobs
from components.core.errors import BadInputError, CancelledError, MeshmarkError, UnavailableError
from components.core.outcome import Outcome
from components.core.variables import OWNER_VARIABLE
from components.spec.credentials import refuse, withheld_keys
from components.spec.load import load_spec, read_text, site_results
from components.spec.model import Spec
from components.steps import remote_checks
from components.steps.claims import Claim, claim_of, claimed_runs, is_claimed, own_claim, runs_of_copies, take_step
from components.steps.engine_env import remote_engine
from components.steps.parameters import decode, encode, override_words
from components.steps.step_context import plain_errors
from components.steps.step_env import version_mismatch
from components.store.progress import Progress, ProgressWriter, read_progress
from components.store.run import Run


def plan(spec: str, overrides: str, site: str, run_id: str, engine_run_id: str) -> str:
    """Returns the run's folder, through which later steps find everything else."""
    with plain_errors():
        run = open_and_claim(spec, overrides, site, run_id, engine_run_id)
        message = f"Run {run.id} of {run.spec.name} is in {run.uri()}"
        print(message, flush=True)
        with suppress(StoreError):
            if read_progress(run) is None:  # The other step may be well ahead.
                ProgressWriter(run).update(Progress(stage="plan", message=message))
        return encode(run.uri())


def open_and_claim(spec: str, overrides: str, site: str, run_id: str, engine_run_id: str) -> Run:
    mismatch, submitted = version_mismatch(), _submitted(decode(spec), decode(run_id))
    opened_uri = submitted.uri() if submitted and submitted.exists() else None
    mine = own_claim(engine_run_id, spec, overrides, site, run_id)
    try:
        resolved = _accepted(spec, overrides, site)
    except BadInputError as error:
        with suppress(MeshmarkError):  # The spec's files may have changed or gone since the other step read them.
            for run in planned_runs(spec, overrides, site, run_id, engine_run_id):
                if not mismatch and claim_of(run) == mine and take_step(run):
                    return run
        reason = mismatch or str(error)
        _tell_submitter(submitted, reason)
        raise BadInputError(reason) from None
    candidates = runs_of_copies(open_blobs(resolved.results), decode(run_id) or engine_run_id)
    run = next(each for each in candidates if _take(each, resolved, mine, is_opened=each.uri() == opened_uri))
    if mismatch:  # Only an open run gets a result and an alert, and nobody watches a schedule's steps.
        run.halt(Outcome.UNAVAILABLE, mismatch)
        raise BadInputError(mismatch)
    return run


def spec_from_parameters(spec: str, overrides: str, site: str) -> Spec:
    try:
        words = override_words(spec, overrides)
    except ValueError as error:
        raise BadInputError(f"The parameter overrides takes shell-quoted KEY=VALUE words: {error}.") from None
    return load_spec(decode(spec), words, site=decode(site))


def _accepted(spec: str, overrides: str, site: str) -> Spec:
    resolved = spec_from_parameters(spec, overrides, site)
    if OWNER_VARIABLE not in os.environ:  # Only `meshmark run` can hand a credential from step to step.
        refuse(withheld_keys(resolved), "a pipeline's parameters")
    if (engine := remote_engine()) is None:
        return resolved
    checks = (remote_checks.local_dependencies, remote_checks.missing_settings, remote_checks.missing_uploads)
    problems = [problem for check in checks for problem in check(resolved)]
    remote_checks.refuse([*problems, *remote_checks.too_long_for(engine, resolved)])
    return remote_checks.with_store_access(resolved)


def _take(run: Run, spec: Spec, mine: Claim, *, is_opened: bool) -> bool:
    """False if another copy in the same pipeline has it."""
    try:
        if is_opened:
            run.adopt(spec)  # Opening it would bring back one that its submitter has just withdrawn.
        else:
            run.open(spec)
    except BadInputError:
        if (other := claim_of(run)) == mine:  # The spec as the other step read it stands.
            return take_step(run)
        is_unnamed = run.id.startswith(mine.engine_run_id)  # Then it may be claimed at any moment.
        if is_unnamed or (other and other.engine_run_id == mine.engine_run_id):
            return False
        raise
    claim = run.get_or_create("claim.json", mine)
    if claim.engine_run_id != mine.engine_run_id:
        raise BadInputError(f"The run id {run.id} was used before. Leave run_id empty, or give a new one.")
    if not run.exists():
        run.blobs.remove(run.name("claim.json"))
        raise CancelledError(f"Run {run.id} was withdrawn by the command that submitted it.")
    return claim == mine and take_step(run)


def _submitted(spec: str, run_id: str) -> Run | None:
    """`meshmark run` opens the run itself, and gives the spec in its folder."""
    return Run.at(spec.removesuffix("/spec.json")) if spec.endswith(f"/runs/{run_id}/spec.json") else None


def _tell_submitter(run: Run | None, reason: str) -> None:
    with suppress(MeshmarkError):
        if run and run.exists() and not is_claimed(run):
            run.halt(Outcome.UNAVAILABLE, reason)


def planned_runs(spec: str, overrides: str, site: str, run_id: str, engine_run_id: str) -> list[Run]:
    """The runs that `plan` opened with these parameters: none if it refused them, and one for each copy otherwise.

    A spec in a file or bucket may have changed or gone since, so the site's own store is searched too.
    """
    spec_text, name = decode(spec), decode(run_id) or engine_run_id
    mine = own_claim(engine_run_id, spec, overrides, site, run_id)
    stores: list[Callable[[], Blobs | None]] = [
        lambda: submitted.blobs if (submitted := _submitted(spec_text, name)) else None,
        lambda: open_blobs(spec_from_parameters(spec, overrides, site).results),
        lambda: open_blobs(site_results(decode(site), override_words(spec, overrides))),
    ]
    for store in stores:
        with suppress(BadInputError, ValueError):
            if (blobs := store()) and ((runs := claimed_runs(blobs, name, mine)) or is_claimed(Run(blobs, name))):
                return runs
    if re.fullmatch(r"([a-z0-9]+://|/)\S+", spec_text.strip()) and not _submitted(spec_text, name):
        try:
            read_text(spec_text.strip())
        except BadInputError as error:
            raise UnavailableError(
                f"{error} So run {name} cannot be found. If it was started, `meshmark cancel {name}` stops it."
            ) from None
    return []
