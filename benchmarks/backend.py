"""On a real KFP backend: seconds from submission to the stored verdict, against a pipeline of one empty step."""

import os
import statistics
import subprocess
import sys
from datetime import datetime
from pathlib import Path
from typing import Any

import kfp
import yaml
from kfp import compiler, dsl

from benchmarks._command import meshmark
from benchmarks._installation import is_named, setup_words, site, until

ROUNDS = 3
# 30% under the 4.51 of a DAG in which planning and launching are tasks of their own.
TARGET = 3.16


def nothing() -> None:
    pass


def write_empty_pipeline(path: str, image: str) -> None:
    step = dsl.component(nothing, base_image=image, install_kfp_package=False)

    def empty() -> None:
        step()

    compiler.Compiler().compile(dsl.pipeline(empty), path)


def run_to_its_end(client: Any, path: str) -> Any:
    run_id = client.create_run_from_pipeline_package(path, experiment_name="benchmarks", enable_caching=False).run_id
    until(lambda: client.get_run(run_id).state in ("SUCCEEDED", "FAILED"), every_s=2)
    if (run := client.get_run(run_id)).state != "SUCCEEDED":
        raise SystemExit(f"Run {run_id} of {path} is {run.state}.")
    return run


def one_round(client: Any) -> tuple[float, float, float]:
    """Seconds to the empty pipeline's end, to the verdict, and to the end of meshmark's pipeline."""
    empty, hello = run_to_its_end(client, "empty.yaml"), run_to_its_end(client, "pipeline.yaml")
    verdict_at = datetime.fromisoformat(meshmark("show", hello.run_id)["ended_at"])
    return (
        (empty.finished_at - empty.created_at).total_seconds(),
        (verdict_at - hello.created_at).total_seconds(),
        (hello.finished_at - hello.created_at).total_seconds(),
    )


def main(rounds: int) -> int:
    if not is_named("backend", "KF_PIPELINES_ENDPOINT"):
        return 1
    endpoint = os.environ["KF_PIPELINES_ENDPOINT"]
    with site("gke-cpu-hello", *setup_words(), "--endpoint", endpoint):
        subprocess.run([sys.executable, "-m", "pipelines.compile"], check=True, capture_output=True)
        write_empty_pipeline("empty.yaml", yaml.safe_load(Path("meshmark.yaml").read_text())["engine"]["steps_image"])
        client = kfp.Client(host=endpoint)
        times = [one_round(client) for _ in range(rounds)]
    empty, verdict, end = map(statistics.median, zip(*times, strict=True))
    each = ", ".join(f"{seconds:.0f}" for _, seconds, _ in times)
    print(f"backend: gke-cpu-hello has its verdict after {verdict:.0f} s ({each}), and ends after {end:.0f} s")
    print(f"  {verdict / empty:.2f} times an empty pipeline's {empty:.0f} s; the target is at most {TARGET}")
    return int(verdict / empty > TARGET)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if len(sys.argv) > 1 else ROUNDS))
