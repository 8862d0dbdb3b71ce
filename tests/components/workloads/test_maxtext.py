"""Real MaxText, in its own environment, as two hosts of a local run."""

import json
import re
import statistics
import subprocess

import pytest

from benchmarks import _maxtext
from benchmarks._offline import LOOPBACK_ONLY
from tests.cli import MESHMARK, meshmark

pytestmark = [pytest.mark.optin, pytest.mark.timeout(1800)]

STEPS = 10


def test_meshmarks_step_time_is_the_one_in_maxtexts_log(tmp_path):
    # The environment is the one for a single host, so that MaxText finds its peer by meshmark's variables alone.
    argv, env = _maxtext.command(_maxtext.install(), tmp_path, tuned=False, hosts=1, host=0)
    ours = {"skip_jax_distributed_system": "false", "steps": STEPS, "per_device_batch_size": 2}
    argv = [word for word in argv if word.partition("=")[0] not in ours] + [f"{key}={ours[key]}" for key in ours]
    workload = {"kind": "command", "command": argv, "parser": "maxtext", "steps": STEPS, "tokens_per_step": 1024}
    spec = json.dumps({"name": "maxtext", "hardware": {"hosts": 2}, "env": env, "workload": workload})

    done = subprocess.run(
        [*LOOPBACK_ONLY, MESHMARK, "run", spec, "--json"], capture_output=True, text=True, check=False
    )

    result = json.loads(done.stdout)
    assert result["outcome"] == "passed", result["reason"]
    log = meshmark("logs", result["run_id"]).stdout
    logged = re.findall(r"completed step: (\d+), seconds: ([\d.]+).*total_weights: (\d+)", log)
    assert [int(tokens) for *_, tokens in logged] == [1024] * 2 * STEPS  # Each host saw the batch of both.
    own = statistics.median(float(seconds) for step, seconds, _ in logged if int(step) >= 3)
    print(f"meshmark: {result['metrics']['step_time_s']:.3f} s a step; MaxText's log: {own:.3f} s")
    assert result["metrics"]["step_time_s"] == pytest.approx(own, rel=0.05)
    assert result["metrics"]["tokens_per_s"] == pytest.approx(1024 / own, rel=0.05)
