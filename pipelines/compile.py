"""`python -m pipelines.compile`: write the pipeline as one YAML document."""

import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from components.errors import BadInputError
from trainer import __version__

DEFAULT_SPEC = "gke-cpu-hello"
DEFAULT_STEPS_IMAGE = f"meshmark-steps:{__version__}"


def write_pipeline(
    path: Path, *, spec: str = DEFAULT_SPEC, overrides: str = "", site: str = "", steps_image: str = DEFAULT_STEPS_IMAGE
) -> None:
    """`spec`, `overrides` and `site` become the parameters' defaults just as they are."""
    from kfp import compiler

    from pipelines.dag import make_pipeline

    pipeline = make_pipeline(steps_image=steps_image, default_spec=spec, default_overrides=overrides, default_site=site)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        compiler.Compiler().compile(pipeline, str(path))
    except OSError as error:
        raise BadInputError(f"Cannot write {path}: {error.strerror}. Name another file with -o.") from None


def compile_pipeline(path: Path, spec: str, overrides: Sequence[str], steps_image: str) -> None:
    """Checks the spec, and compiles it in, so that the YAML needs no file from this machine."""
    from components.spec.load import find_spec, load_spec, presets, read_site
    from components.steps.parameters import encode
    from components.store.blobs import is_remote

    if path.suffix not in (".yaml", ".yml"):
        raise BadInputError(f"Engines read a pipeline only from a .yaml or .yml file, and -o is {path}.")
    site = read_site()
    resolved = load_spec(spec, overrides, site)
    source, text, name = find_spec(spec)
    if not is_remote(source) and (source == spec.strip() or spec.strip().lower() not in presets()):
        # Text has no file name to take the benchmark's name from.
        spec, overrides = text, [f"name={name}", *overrides] if resolved.name == name else overrides
    write_pipeline(
        path, spec=encode(spec), overrides=encode(shlex.join(overrides)), site=encode(site), steps_image=steps_image
    )


if __name__ == "__main__":
    from pipelines.cli.main import main

    main(["compile", *sys.argv[1:]])
