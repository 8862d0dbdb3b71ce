"""Running a sweep's points one after another."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from components.campaigns.suites.sweep import SweepPoint
from components.core.blobs.store import open_blobs
from components.core.errors import BadInputError, CancelledError, MeshmarkError
from components.core.outcome import WORST_FIRST, Outcome
from components.core.text import Warn
from components.gate.index import POINT_MARK, benchmark_names
from components.gate.scaling import ScalePoint, scaling_curves
from components.reports.dashboard import store_dashboard
from components.store.result import Result
from pipelines.api.run import Display, run_benchmark
from pipelines.api.site_notes import with_store_origin


@dataclass(frozen=True, kw_only=True)
class Swept:
    outcome: Outcome  # That of its worst point.
    ends: list[Result | MeshmarkError]  # Of the points that were reached, in order.
    scaling: dict[str, ScalePoint]  # By the points' names.
    report: str | None


def sweep_warnings(points: Sequence[SweepPoint]) -> list[str]:
    folders = [folder for point in points if (folder := getattr(point.spec.workload, "checkpoint_dir", None))]
    shared = "The points share workload.checkpoint_dir, so each resumes where the last one ended. Set it to null."
    return [shared] if len(set(folders)) < len(folders) else []


def run_sweep(points: Sequence[SweepPoint], engine: str, display: Display, say: Callable[[str], None]) -> Swept:
    """Stops early only when the user says so."""
    ends: list[Result | MeshmarkError] = []
    for number, point in enumerate(points, start=1):
        say(f"Point {number} of {len(points)}: {point.spec.name}")
        try:
            ends.append(run_benchmark(point.spec, engine, display))
        except MeshmarkError as error:
            if isinstance(error, BadInputError) and not ends:
                raise
            ends.append(error)
        except KeyboardInterrupt:
            ends.append(CancelledError("Stopped by SIGINT."))
        if ends[-1].outcome is Outcome.CANCELLED:
            break
    outcomes = [end.outcome for end in ends]
    curves = scaling_curves(end for end in ends if isinstance(end, Result))
    return Swept(
        outcome=Outcome.CANCELLED if Outcome.CANCELLED in outcomes else min(outcomes, key=WORST_FIRST.index),
        ends=ends,
        scaling={each.name: each for curve in curves for each in curve.points},
        report=_store_report(points, display.warn),
    )


def _store_report(points: Sequence[SweepPoint], warn: Warn) -> str | None:
    name = points[0].spec.name.rpartition(POINT_MARK)[0]
    try:
        blobs = open_blobs(points[0].spec.results)
        return store_dashboard(blobs, benchmark_names(blobs, name), name, warn)
    except MeshmarkError as error:  # The figures are still worth printing.
        warn(f"No report was written. {with_store_origin(str(error))}")
        return None
