"""The pipelines: a benchmark's, and a campaign's."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from kfp import dsl
from kfp.dsl.structures import ResourceSpec

from components.steps.parameters import encode
from pipelines.dag import components as tasks

STEP_CPU, STEP_MEMORY = "100m", "512Mi"
# Vertex chooses a machine by the limits, and otherwise bills four CPUs. Followers run for as long as the gang does.
_FOLLOWER_CPU_LIMIT = "1"
_NONE = encode("0")
_START_PYTHON = "_KFP_RUNTIME=true python3"


class PipelineOutputs(NamedTuple):
    outcome: str
    run_id: str
    result: str  # Where its JSON is.


def make_pipeline(
    *,
    steps_image: str,
    default_spec: str,
    compiled_overrides: str,
    default_site: str,
    steps_env: Mapping[str, str] | None = None,
    root: str | None = None,
) -> Any:
    """Engines fix a step's image and variables, and a parameter's default, when the pipeline is compiled."""

    step = partial(_step, steps_image, steps_env or {})

    fixed = {
        "compiled": compiled_overrides,
        "engine_run_id": dsl.PIPELINE_JOB_ID_PLACEHOLDER,
        "task_id": dsl.PIPELINE_TASK_ID_PLACEHOLDER,
    }

    def benchmark(spec: str, overrides: str, site: str, run_id: str, report_only: bool) -> PipelineOutputs:
        request = {"spec": spec, "overrides": overrides, "site": site, "run_id": run_id}
        image = step(tasks.build_image, **request, **fixed, report_only=report_only)
        gang = step(tasks.check_ready, **request, **fixed, report_only=report_only).output
        with dsl.ParallelFor(gang, name="hosts") as hosts:
            training = _retried(step(tasks.train_host, cpu_limit=_FOLLOWER_CPU_LIMIT, hosts=hosts)).after(image)
        evaluation = _retried(step(tasks.evaluate, hosts=gang)).after(training)
        step(tasks.gate, outcome=evaluation.outputs["outcome"], report_only=report_only)
        return _verdict_of(evaluation)

    steps = dsl.pipeline(benchmark)

    def meshmark(
        spec: str = default_spec,
        overrides: str = "",
        site: str = default_site,
        run_id: str = "",
        report_only: bool = False,
    ) -> PipelineOutputs:
        """Checks whether multi-host JAX training still works, and is as fast as it was.

        Args:
            spec: A preset's name, the URI of a YAML or JSON spec, or the spec's text.
            overrides: Shell-quoted KEY=VALUE words such as hardware.hosts=4. For the default spec, they add to
                those that were compiled in.
            site: Settings under the spec, such as the project and the results bucket, as YAML.
            run_id: The run's name in the results store. It may be used once. Leave it empty to use the engine's.
            report_only: Succeed whatever the outcome is, for a pipeline that holds this one and reads its outputs.
        """
        request = {"spec": spec, "overrides": overrides, "site": site, "run_id": run_id}
        body = steps(**request, report_only=report_only).set_caching_options(False)
        # This compiles to what dsl.ExitHandler does, from which the SDK lets no output out.
        step(tasks.clean_up, **request, **fixed).after(body).ignore_upstream_failure()
        return _verdict_of(body)

    return dsl.pipeline(meshmark, pipeline_root=root)


def make_campaign_pipeline(*, steps_image: str, steps_env: Mapping[str, str] | None = None) -> Any:
    """Which run may start depends on the others, which no DAG can say, so one step runs them all."""
    step = partial(_step, steps_image, steps_env or {})

    def meshmark_campaign(campaign: str, resumptions: str = _NONE) -> None:
        """Runs an A/B, a bisection, a sweep or a suite.

        Args:
            campaign: The plan that meshmark put in the results store.
            resumptions: How often it has been resumed, so that an earlier pipeline leaves it alone.
        """
        request = {"campaign": campaign, "resumptions": resumptions, "engine_run_id": dsl.PIPELINE_JOB_ID_PLACEHOLDER}
        with dsl.ExitHandler(step(tasks.end_campaign, **request), name="campaign"):
            trials = _retried(step(tasks.run_campaign, **request))
            step(tasks.gate, outcome=trials.outputs["Output"])

    return dsl.pipeline(meshmark_campaign)


def _verdict_of(task: Any) -> PipelineOutputs:
    return PipelineOutputs(*(task.outputs[name] for name in PipelineOutputs._fields))


def _step(
    steps_image: str,
    steps_env: Mapping[str, str],
    function: Callable[..., Any],
    *,
    cpu_limit: str | None = None,
    **inputs: Any,
) -> Any:
    component = dsl.component(function, base_image=steps_image, install_kfp_package=False)
    container = component.component_spec.implementation.container
    # Python takes the shell's place, since the shell would not pass SIGTERM on.
    container.command = [word.replace(_START_PYTHON, f"exec env {_START_PYTHON}") for word in container.command]
    task = component(**inputs)
    # A limit on memory would end the evaluation of a large run on KFP.
    # The task's own setters each inspect the whole stack, which would double the time to compile.
    task.container_spec.resources = ResourceSpec(cpu_request=STEP_CPU, cpu_limit=cpu_limit, memory_request=STEP_MEMORY)
    for name, value in steps_env.items():
        task.set_env_variable(name, value)
    # A cached step would turn tonight's benchmark into a copy of last night's.
    return task.set_caching_options(False)


def _retried(task: Any) -> Any:
    """A retry adopts the gang. It names no policy, since KFP 2.16 and 2.17 refuse a YAML that does."""
    # In-cluster KFP counts the maximum from the first try, and then kills a retry.
    return task.set_retry(2, backoff_duration="5s", backoff_max_duration="336h")
