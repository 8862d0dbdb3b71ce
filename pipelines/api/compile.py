"""Writing the pipeline's YAML, and saying what it still lacks."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from components.spec.credentials import private_values
from components.steps.remote_checks import local_dependencies, missing_uploads
from pipelines.dag.compiler import compile_pipeline, missing_from_site
from pipelines.dag.yaml_file import DEFAULT_STEPS_IMAGE


@dataclass(frozen=True, kw_only=True)
class Compiled:
    steps_image: str
    missing: list[str]  # What keeps it from running on a remote engine.
    private: list[str]  # The variables for whose sake the spec is in the results store, and not in the YAML.


def compile_to(output: Path, spec: str, overrides: Sequence[str], steps_image: str | None = None) -> Compiled:
    resolved = compile_pipeline(output, spec, overrides, steps_image)
    return Compiled(
        steps_image=resolved.engine.steps_image or DEFAULT_STEPS_IMAGE,
        missing=[*local_dependencies(resolved), *missing_from_site(resolved), *missing_uploads(resolved)],
        private=list(private_values(resolved)),
    )
