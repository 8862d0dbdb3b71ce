"""Driving the test cluster."""

import json
import subprocess
import time
import uuid


def kubectl(*words, stdin=None):
    done = subprocess.run(["kubectl", *words], input=stdin, capture_output=True, text=True, timeout=180, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def run_pod(namespace, image, command, *, env=None, timeout_s=300, **pod_spec):
    """Runs one container to its end, and returns its exit code and log."""
    name = f"pod-{uuid.uuid4().hex[:8]}"
    variables = [{"name": key, "value": value} for key, value in (env or {}).items()]
    container = {"name": "main", "image": image, "command": command, "env": variables}
    spec = {"restartPolicy": "Never", "containers": [container], **pod_spec}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "namespace": namespace}, "spec": spec}
    kubectl("create", "--filename=-", stdin=json.dumps(pod))
    deadline = time.monotonic() + timeout_s
    while True:
        status = json.loads(kubectl("get", "pod", name, "--namespace", namespace, "--output=json"))["status"]
        if status["phase"] in ("Succeeded", "Failed"):
            exit_code = status["containerStatuses"][0]["state"]["terminated"]["exitCode"]
            return exit_code, kubectl("logs", name, "--namespace", namespace)
        assert time.monotonic() < deadline, status
        time.sleep(1)
