"""Writing the pipeline as YAML, without loading the spec, which the local engine's process never needs."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from components.core.errors import BadInputError
from components.steps.parameters import compiled_overrides
from trainer import __version__

DEFAULT_SPEC = "gke-cpu-hello"
DEFAULT_STEPS_IMAGE = f"meshmark-steps:{__version__}"


def write_pipeline(
    path: Path,
    *,
    spec: str = DEFAULT_SPEC,
    overrides: str = "",
    site: str = "",
    steps_image: str = DEFAULT_STEPS_IMAGE,
    steps_env: Mapping[str, str] | None = None,
    root: str | None = None,
) -> None:
    """`spec` and `site` become the parameters' defaults just as they are. Those of a run add to `overrides`."""
    pipeline = _definitions().make_pipeline(
        steps_image=steps_image,
        default_spec=spec,
        compiled_overrides=compiled_overrides(spec, overrides),
        default_site=site,
        steps_env=steps_env,
        root=root,
    )
    _write(pipeline, path)


def write_campaign_pipeline(
    path: Path, *, steps_image: str = DEFAULT_STEPS_IMAGE, steps_env: Mapping[str, str] | None = None
) -> None:
    _write(_definitions().make_campaign_pipeline(steps_image=steps_image, steps_env=steps_env), path)


def _definitions() -> Any:
    from pipelines.dag import pipeline  # It loads kfp.

    return pipeline


def _write(pipeline: Any, path: Path) -> None:
    from kfp import compiler

    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        compiler.Compiler().compile(pipeline, str(path))
    except OSError as error:
        raise BadInputError(f"Cannot write {path}: {error.strerror}. Name another file with -o.") from None
