"""A KFP installation, through its stock command and client."""

import json
import re
import shlex
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import kfp
from kfp_server_api import ApiException

from tests.cluster.tools import kubectl
from tests.installation.waiting import until

EXPERIMENT = "benchmarks"
_ENDED = ("SUCCEEDED", "FAILED", "CANCELED", "SKIPPED")


class Backend:
    def __init__(self, endpoint):
        self.endpoint, self.client = endpoint, kfp.Client(host=endpoint)
        self._runs = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for run in self._runs:
            print(run.summary())
            if run.state not in _ENDED:
                with suppress(ApiException):
                    run.terminate()

    def submit(self, *overrides, **parameters):
        """Step 3 of docs/kfp.md."""
        subprocess.run([sys.executable, "-m", "pipelines.compile"], check=True, capture_output=True)
        parameters |= {"overrides": shlex.join(overrides)} if overrides else {}
        command = [Path(sys.executable).with_name("kfp"), "--endpoint", self.endpoint, "run", "submit"]
        command += ["-e", EXPERIMENT, "-f", "pipeline.yaml", *(f"{key}={value}" for key, value in parameters.items())]
        said = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        return self.run(re.search(r"runs/details/([\w-]+)", said)[1])

    def run(self, run_id):
        self._runs.append(PipelineRun(self.client, run_id))
        return self._runs[-1]

    def recent_runs(self):
        experiment = self.client.get_experiment(experiment_name=EXPERIMENT).experiment_id
        return self.client.list_runs(experiment_id=experiment, page_size=50, sort_by="created_at desc").runs or ()

    def runs_of(self, schedule_id):
        return [run for run in reversed(self.recent_runs()) if run.recurring_run_id == schedule_id]


class PipelineRun:
    def __init__(self, client, run_id):
        self._client, self.id = client, run_id

    @property
    def details(self):
        return self._client.get_run(self.id)

    @property
    def state(self):
        return self.details.state

    def wait(self):
        return until(lambda: (state := self.state) in _ENDED and state, timeout_s=1200, every_s=5)

    def terminate(self):
        self._client.terminate_run(self.id)

    def objects(self, kind):
        found = kubectl("get", kind, "--all-namespaces", f"--selector=pipeline/runid={self.id}", "--output=json")
        return json.loads(found)["items"]

    def pods_of(self, step):
        """The pods that ran a step's own container, oldest first. Each step also has a driver."""
        pods = [pod for pod in self.objects("pods") if re.search(rf"\.{step}(\(\d+\))?\.executor", _node(pod))]
        return sorted(pods, key=lambda pod: pod["metadata"]["creationTimestamp"])

    def running(self, step):
        return [pod for pod in self.pods_of(step) if "running" in _main(pod).get("state", {})]

    def when_running(self, step, count=1):
        return until(lambda: len(pods := self.running(step)) >= count and pods)

    def when_reached(self, step):
        """Returns once the step's driver has been created."""
        until(lambda: any(f".{step}-driver" in _node(pod) for pod in self.objects("pods")), every_s=2)

    def summary(self):
        nodes = [node for each in self.objects("workflows") for node in each["status"].get("nodes", {}).values()]
        pods = sorted((node for node in nodes if node["type"] == "Pod"), key=lambda node: node["startedAt"])
        lines = [f"{node['startedAt']} {node['phase']} {node['name']} {node.get('message', '')}" for node in pods]
        return "\n".join([f"Run {self.id} is {self.state}, with {len(pods)} pods.", *lines])


def kubectl_on(item, command, *words):
    metadata = item["metadata"]
    return kubectl(command, f"{item['kind']}/{metadata['name']}", f"--namespace={metadata['namespace']}", *words)


def _node(pod):
    return pod["metadata"]["annotations"]["workflows.argoproj.io/node-name"]


def _main(pod):
    return next((each for each in pod["status"].get("containerStatuses", ()) if each["name"] == "main"), {})
