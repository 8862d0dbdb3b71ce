"""Under the real controllers: seconds from the last host's exit until no pod of the gang holds its node's resources."""

import json
import subprocess
import sys
import time

from benchmarks._command import MESHMARK, meshmark
from benchmarks._installation import is_named, setup_words, site, until

TARGET_S = 10.0
_PROGRAM = ("workload.kind=command", "workload.command=sleep 5; date +%s.%N", "target.cpu=100m")
_GANGS = {
    "Job": ("target.kind=job",),
    "JobSet with Kueue": ("target.kind=jobset", "target.queue=bench"),
    "RayJob": (
        "target.kind=ray",
        "target.head_patch.spec.containers=[{name: host, resources: {requests: {cpu: 100m}}}]",
    ),
}


def live_pods(namespace: str) -> bytes:
    """The scheduler counts a pod until it has ended or is gone."""
    command = ["kubectl", "get", "pods", f"--namespace={namespace}", "--output=name"]
    return subprocess.check_output([*command, "--field-selector=status.phase!=Succeeded,status.phase!=Failed"])


def release_s(*gang: str) -> float:
    """The nodes' clocks must agree with this machine's."""
    images = [word for word in setup_words() if word.startswith("image.")]
    with site("gke-cpu-hello", *gang, *images, "--engine=local") as namespace:
        spec = ("gke-cpu-hello", *gang, *images, f"target.namespace={namespace}")
        image = f"image.ref={meshmark('build', *spec)['ref']}"
        registry = [word for word in images if word.startswith("image.registry=")]
        command = [MESHMARK, "run", "gke-cpu-hello", *gang, *registry, image, *_PROGRAM, "--json"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as run:
            until(lambda: live_pods(namespace) or run.poll() is not None, every_s=0.5)
            until(lambda: not live_pods(namespace), every_s=0.5)
            released_at = time.time()
            result = json.loads(run.communicate()[0])
        if result.get("outcome") != "passed":
            raise SystemExit(f"The run did not pass: {result.get('reason', result)}")
        return released_at - max(float(line["text"]) for line in meshmark("logs", result["run_id"]))


def main() -> int:
    if not is_named("release"):
        return 1
    times = {name: release_s(*gang) for name, gang in _GANGS.items()}
    each = ", ".join(f"{seconds:.1f} s for a {name}" for name, seconds in times.items())
    print(f"release: {each}; the target is at most {TARGET_S:g} s")
    return max(times.values()) > TARGET_S


if __name__ == "__main__":
    sys.exit(main())
