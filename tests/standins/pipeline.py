"""Executing a compiled pipeline as a remote engine does: each task is its container's command, and shares nothing."""

import itertools
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from google.protobuf import json_format
from kfp.pipeline_spec import pipeline_spec_pb2

from tests.standins.warm import WarmProcess

_TASK_ID = "{{$.pipeline_task_uuid}}"


def pipeline_problems(pipeline, parameters):
    """Holds a request's pipeline to KFP's protocol buffers, and its parameters to the pipeline."""
    try:
        parsed = json_format.ParseDict(pipeline, pipeline_spec_pb2.PipelineSpec())
        json_format.ParseDict(pipeline["deploymentSpec"], pipeline_spec_pb2.PipelineDeploymentConfig())
    except json_format.ParseError as error:
        return [str(error)]
    declared = parsed.root.input_definitions.parameters
    return [
        f"The parameter {name} is {value!r}, but the pipeline has no such string"
        for name, value in parameters.items()
        if name not in declared or not isinstance(value, str)
    ]


class Processes:
    """Runs each container's command on this machine, in a folder of its own. The image is not used."""

    def __init__(self, env=None, *, start=WarmProcess, cwd=None):
        self.env = env or {}  # What the engine adds to a step's environment.
        self._start, self._cwd, self._running, self._kills = start, cwd, set(), 0

    def run(self, container, command_for):
        with tempfile.TemporaryDirectory() as folder:
            output, log, kills = Path(folder, "output.json"), Path(folder, "log"), self._kills
            log.touch()
            path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
            given = {each["name"]: each["value"] for each in container.get("env", ())}
            env = os.environ | path | given | self.env
            process = self._start(command_for(str(output), folder), cwd=self._cwd or folder, env=env, log=log)
            self._running.add(process)
            if self._kills != kills:  # While it started.
                _kill(process)
            code = process.wait()
            self._running.discard(process)
            return code, log.read_text(), output.read_text() if output.exists() else ""

    def terminate(self):
        """SIGTERM for each container's main process alone, as a container runtime sends it."""
        for process in list(self._running):
            os.kill(process.pid, signal.SIGTERM)

    def kill(self):
        self._kills += 1
        for process in list(self._running):
            _kill(process)


def cold_process(command, *, log, **options):
    with log.open("ab") as file:
        streams = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file}
        return subprocess.Popen(command, start_new_session=True, **streams, **options)


def _kill(process):
    for kill in (os.kill, os.killpg):  # It may have no group of its own yet.
        with suppress(ProcessLookupError):
            kill(process.pid, signal.SIGKILL)


class Execution:
    """`state` is PENDING, RUNNING, SUCCEEDED, FAILED or CANCELLED. Cancelling kills steps with no time to clean up."""

    def __init__(self, pipeline, parameters, job_id, containers, *, exit_task_on_cancel):
        self.pipeline, self.parameters, self.job_id = pipeline, parameters, job_id
        self.state, self.cancelled = "PENDING", False
        self.outputs, self._dag_ids = None, itertools.count(1)
        self.steps = []  # The name, exit code and log of each.
        self._containers, self._exit_task_on_cancel = containers, exit_task_on_cancel
        self._thread = threading.Thread(target=self._run, daemon=True)

    def start(self):
        self.state = "RUNNING"
        self._thread.start()

    def cancel(self):
        self.cancelled = True
        if self.state == "PENDING":
            self.state = "CANCELLED"
        self._containers.kill()

    def kill_steps(self):
        self._containers.kill()

    def abort(self):
        self._exit_task_on_cancel = False
        while self._thread.is_alive():
            self.cancel()
            self._thread.join(0.2)

    def wait(self):
        self._thread.join()
        return self.state

    @property
    def log(self):
        return "\n".join(f"--- {name} exited with {code}\n{log}" for name, code, log in self.steps)

    def _run(self):
        root = self.pipeline["root"]
        defaults = {name: each.get("defaultValue") for name, each in root["inputDefinitions"]["parameters"].items()}
        try:
            self.outputs = self._dag(root["dag"], defaults | self.parameters)
        finally:
            self.state = "CANCELLED" if self.cancelled else "FAILED" if self.outputs is None else "SUCCEEDED"

    def _dag(self, dag, inputs):
        """Like a task, it gives its outputs, or None if it failed."""
        waiting, ended = dict(dag["tasks"]), {}
        inputs = inputs | {_TASK_ID: str(next(self._dag_ids))}  # In-cluster KFP gives all tasks of a DAG the same.
        while waiting:
            ready = [name for name, task in waiting.items() if set(task.get("dependentTasks", ())) <= ended.keys()]
            with ThreadPoolExecutor() as pool:
                outputs = list(pool.map(lambda name: self._task(waiting.pop(name), inputs, ended), ready))
            ended.update(zip(ready, outputs, strict=True))
        if None in ended.values():
            return None
        sources = {
            name: each["valueFromParameter"] for name, each in dag.get("outputs", {}).get("parameters", {}).items()
        }
        return {name: ended[each["producerSubtask"]][each["outputParameterKey"]] for name, each in sources.items()}

    def _task(self, task, inputs, ended):
        is_exit = task.get("triggerPolicy", {}).get("strategy") == "ALL_UPSTREAM_TASKS_COMPLETED"
        if self.cancelled and not (is_exit and self._exit_task_on_cancel):
            return None
        if not is_exit and any(ended[name] is None for name in task.get("dependentTasks", ())):
            return None
        given = {name: self._value(each, inputs, ended) for name, each in task["inputs"]["parameters"].items()}
        component = self.pipeline["components"][task["componentRef"]["name"]]
        if "dag" not in component:
            return self._container(task["taskInfo"]["name"], component, given)
        if (loop := task.get("parameterIterator")) is None:
            return self._dag(component["dag"], given)
        rounds = [given | {loop["itemInput"]: item} for item in given[loop["items"]["inputParameter"]]]
        with ThreadPoolExecutor(len(rounds)) as pool:
            return None if None in list(pool.map(lambda each: self._dag(component["dag"], each), rounds)) else {}

    def _value(self, source, inputs, ended):
        ((kind, where),) = source.items()
        if kind == "componentInputParameter":
            return inputs[where]
        if kind == "taskOutputParameter":
            return ended[where["producerTask"]][where["outputParameterKey"]]
        if kind == "taskFinalStatus":  # In the in-cluster backend's words, which say the least.
            return {"state": "FAILED" if ended[where["producerTask"]] is None else "COMPLETE"}
        return {"{{$.pipeline_job_uuid}}": self.job_id, _TASK_ID: inputs[_TASK_ID]}.get(
            where["constant"], where["constant"]
        )

    def _container(self, name, component, given):
        container = self.pipeline["deploymentSpec"]["executors"][component["executorLabel"]]["container"]

        def command_for(output_file, artifact_root):
            artifacts = {
                key: {"artifacts": [{"name": key, "type": each["artifactType"], "uri": f"{artifact_root}/{key}"}]}
                for key, each in component.get("outputDefinitions", {}).get("artifacts", {}).items()
            }
            outputs = {"artifacts": artifacts, "outputFile": output_file}
            executor_input = json.dumps({"inputs": {"parameterValues": given}, "outputs": outputs})
            return [executor_input if word == "{{$}}" else word for word in container["command"] + container["args"]]

        code, log, output = self._containers.run(container, command_for)
        self.steps.append((name, code, log))
        return None if code else json.loads(output or "{}").get("parameterValues", {})


class Executes:
    """What the stand-ins of both engines share."""

    step_marks = None  # The variables by which a step knows its engine.
    exit_task_on_cancel = None

    def __init__(self):
        super().__init__()
        self.executions = {}
        self.hold = False  # Whether new runs stay pending, as they do behind a quota or an image that will not pull.
        self.containers = lambda: Processes(self.step_marks)

    def on_one_machine(self):
        """Steps do share this machine here, so they may as well be told nothing else. Each is a new interpreter."""
        cwd = Path(tempfile.mkdtemp(dir=Path.cwd()))  # A local host works there, and outlives the step that starts it.
        self.containers = lambda: Processes(start=cold_process, cwd=cwd)

    def execute(self, key, pipeline, parameters, job_id):
        execution = self.executions[key] = Execution(
            pipeline, parameters, job_id, self.containers(), exit_task_on_cancel=self.exit_task_on_cancel
        )
        if not self.hold:
            execution.start()
        return execution

    @property
    def last(self):
        return list(self.executions.values())[-1]

    def __exit__(self, *error):
        for execution in self.executions.values():
            execution.abort()
            print(execution.log)
        super().__exit__(*error)
