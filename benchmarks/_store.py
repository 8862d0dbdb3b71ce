"""A team's results store after a year of nightly suites."""

import json
import random
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

from benchmarks._command import MESHMARK
from components.campaigns.closing import publish
from components.campaigns.suites.load import load_suite
from components.core.blobs.folder import Folder
from components.gate.index import Entry
from components.gate.verdict import judge
from components.store.campaign import Suite
from meshmark.results.outcome import Outcome
from meshmark.results.run import Result

BENCHMARKS, NIGHTS, _JUDGED = 100, 365, 4
_STEPS = """for n in $(seq 8); do echo "{\\"step\\": $n, \\"step_time_s\\": 0.001}"; done"""


def fill_store(store: Path, benchmarks: int = BENCHMARKS, nights: int = NIGHTS) -> None:
    """Copies of a real result. The gate judges the last few of each, and a tenth of the benchmarks end badly."""
    spec = {"name": "model", "workload": {"kind": "command", "command": _STEPS, "parser": "json"}}
    done = subprocess.run(
        [MESHMARK, "run", json.dumps(spec), "results=sample", "--json"], capture_output=True, check=True
    )
    sample, rng, now = Result.model_validate_json(done.stdout), random.Random(0), datetime.now(UTC)
    item = {"spec": json.dumps(spec), "matrix": {"env.SIZE": [*range(benchmarks)]}, "owner": "training"}
    Path("nightly.json").write_text(json.dumps({"benchmarks": [item]}))
    suite, plan = Suite(Folder(store), "last-night"), load_suite("nightly.json", [f"results={store}"]).plan
    suite.begin(plan, plan.shared_spec)
    for number, run in enumerate(map(suite.add_trial, plan.variants)):
        run.open(suite.spec_of(run.variant))
        run.mark_closed()
        stored_spec = Path(run.uri("spec.json")).read_bytes()
        (store / "history" / run.spec.name / "runs").mkdir(parents=True)
        for nights_ago in reversed(range(nights)):
            is_slow, is_broken = number % 20 == 7 and nights_ago <= number % 3, number % 20 == 13 and nights_ago < 2
            result = sample.model_copy(
                update={
                    "name": run.spec.name,
                    "run_id": f"night{nights_ago}-{number}" if nights_ago else run.id,
                    "ended_at": (ended := now - timedelta(days=nights_ago)).isoformat(),
                    "metrics": sample.metrics | {"step_time_s": rng.gauss(1, 0.01) * (1.3 if is_slow else 1)},
                    "environment": sample.environment.model_copy(update={"commit": f"{7919**9 * (nights_ago + 1):x}"}),
                }
                | ({"outcome": Outcome.FAILED, "reason": "Host 1 exited with code 1."} if is_broken else {})
            )
            result = judge(result, run.spec, suite.blobs) if nights_ago < _JUDGED else result
            (folder := store / "runs" / result.run_id).mkdir(parents=True, exist_ok=True)
            (folder / "result.json").write_text(result.model_dump_json(indent=1))
            (folder / "run.json").write_text(json.dumps({"at": ended.timestamp() - 60}))
            (folder / "spec.json").write_bytes(stored_spec)
            (store / "history" / result.name / "runs" / Entry.of(result).file_name).touch()
    publish(suite)
