"""The pipeline."""

from collections.abc import Callable, Mapping
from typing import Any

from kfp import dsl

from components import kfp_tasks as tasks


def make_pipeline(
    *,
    steps_image: str,
    default_spec: str,
    default_overrides: str,
    default_site: str,
    steps_env: Mapping[str, str] | None = None,
    root: str | None = None,
) -> Any:
    """Engines fix a step's image and variables, and a parameter's default, when the pipeline is compiled."""

    def step(function: Callable[..., Any], **inputs: Any) -> Any:
        task = dsl.component(function, base_image=steps_image, install_kfp_package=False)(**inputs)
        for name, value in (steps_env or {}).items():
            task.set_env_variable(name, value)
        # A cached step would turn tonight's benchmark into a copy of last night's.
        return task.set_caching_options(False)

    def meshmark(
        spec: str = default_spec, overrides: str = default_overrides, site: str = default_site, run_id: str = ""
    ) -> None:
        """Checks whether multi-host JAX training still works, and is as fast as it was.

        Args:
            spec: A preset's name, the URI of a YAML or JSON spec, or the spec's text.
            overrides: Shell-quoted KEY=VALUE words that change the spec, such as hardware.hosts=4.
            site: Settings under the spec, such as the project and the results bucket, as YAML.
            run_id: The run's name in the results store. Leave it empty to use the engine's.
        """
        request = {"spec": spec, "overrides": overrides, "site": site, "run_id": run_id}
        request["engine_run_id"] = dsl.PIPELINE_JOB_ID_PLACEHOLDER

        with dsl.ExitHandler(step(tasks.clean_up, **request), name="benchmark"):
            run = step(tasks.plan, **request).output
            image = step(tasks.build_image, run=run)
            ready = step(tasks.check_ready, run=run)
            gang = step(tasks.launch, run=run).after(image, ready)
            with dsl.ParallelFor(gang.output, name="hosts") as hosts:
                training = step(tasks.train_host, hosts=hosts)
                # A retry adopts the gang. In-cluster KFP counts the maximum from the first try, and then kills a retry.
                training.set_retry(2, backoff_duration="5s", backoff_max_duration="336h")
            evaluation = step(tasks.evaluate, run=run).after(training)
            step(tasks.gate, outcome=evaluation.outputs["Output"])

    return dsl.pipeline(meshmark, pipeline_root=root)
