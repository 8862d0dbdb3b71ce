"""`python -m pipelines.compile`: write the pipeline as one YAML document."""

import shlex
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from components.errors import BadInputError
from trainer import __version__

if TYPE_CHECKING:
    from components.spec.model import Spec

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
    """`spec`, `overrides` and `site` become the parameters' defaults just as they are."""
    from kfp import compiler

    from pipelines.dag import make_pipeline

    pipeline = make_pipeline(
        steps_image=steps_image,
        default_spec=spec,
        default_overrides=overrides,
        default_site=site,
        steps_env=steps_env,
        root=root,
    )
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        compiler.Compiler().compile(pipeline, str(path))
    except OSError as error:
        raise BadInputError(f"Cannot write {path}: {error.strerror}. Name another file with -o.") from None


def compile_pipeline(path: Path, spec: str, overrides: Sequence[str], steps_image: str | None = None) -> "Spec":
    """Checks the spec, and compiles it in, so that the YAML needs no file from this machine.

    Returns the spec as the plan step will find it, with a mark for each credential that was left out.
    """
    from components.spec.load import find_spec, load_spec, presets, read_site
    from components.steps.parameters import encode
    from components.store.blobs import is_remote
    from components.withholding import Withholder

    if path.suffix not in (".yaml", ".yml"):
        raise BadInputError(f"Engines read a pipeline only from a .yaml or .yml file, and -o is {path}.")
    site = read_site()
    chosen_image = [f"engine.steps_image={steps_image}"] if steps_image else []
    resolved = load_spec(spec, [*overrides, *chosen_image], site)
    source, text, name = find_spec(spec)
    without = Withholder(resolved)
    if any("env_file" in each for each in (site, text, *overrides)):
        overrides = [*overrides, "env_file=null", *(_variable(key, value) for key, value in resolved.env.items())]
    if not is_remote(source) and (source == spec.strip() or spec.strip().lower() not in presets()):
        # Text has no file name to take the benchmark's name from.
        spec, overrides = without.document(text), [f"name={name}", *overrides] if resolved.name == name else overrides
    site, overrides = without.document(site), [without.override(word) for word in overrides]
    write_pipeline(
        path, spec=encode(spec), overrides=encode(shlex.join(overrides)), site=encode(site), **_fixed(resolved)
    )
    return load_spec(spec, [*overrides, *chosen_image], site)


def _variable(name: str, value: str) -> str:
    """As an override. A bare `null` would remove it."""
    return f'env={{{name}: "null"}}' if value == "null" else f"env.{name}={value}"


def pipeline_document(spec: "Spec") -> dict[str, Any]:
    """The YAML's content, for a request that gives the parameters itself."""
    import tempfile

    import yaml

    with tempfile.TemporaryDirectory(prefix="meshmark-") as folder:
        write_pipeline(Path(folder, "pipeline.yaml"), **_fixed(spec))
        return dict(yaml.safe_load(Path(folder, "pipeline.yaml").read_bytes()))


def artifact_root(spec: "Spec") -> str | None:
    return spec.engine.root or (f"{spec.results}/pipelines" if spec.results.startswith("gs://") else None)


def missing_from_site(spec: "Spec") -> list[str]:
    """The settings that any remote engine needs, and that this spec lacks."""
    from components.steps.portable import missing_settings

    no_image = "engine.steps_image is not set. `meshmark setup` or `meshmark build --steps` builds it."
    return [*([] if spec.engine.steps_image else [no_image]), *missing_settings(spec)]


def left_out_of_pipeline(spec: "Spec") -> list[str]:
    """The credentials that the YAML lacks, and that its steps would refuse to go on without."""
    from components.steps.surroundings import step_variables
    from components.withholding import left_out, marked_keys

    in_spec = marked_keys(spec.model_dump(mode="json", exclude_none=True))
    return left_out(dict.fromkeys([*in_spec, *marked_keys(step_variables(spec), "engine.env")]))


def _fixed(spec: "Spec") -> dict[str, Any]:
    from components.steps.surroundings import step_environment

    image = spec.engine.steps_image or DEFAULT_STEPS_IMAGE
    return {"steps_image": image, "steps_env": step_environment(spec), "root": artifact_root(spec)}


if __name__ == "__main__":
    from pipelines.cli.main import main

    main(["compile", *sys.argv[1:]])
