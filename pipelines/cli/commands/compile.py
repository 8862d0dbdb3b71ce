"""`meshmark compile`."""

from pathlib import Path
from typing import Annotated

import typer

from pipelines.api.compile import compile_to
from pipelines.cli.options import (
    JsonOption,
    OverridesArgument,
    SpecArgument,
)
from pipelines.cli.output import console, print_json, say
from pipelines.dag.yaml_file import DEFAULT_SPEC


def compile_pipeline(
    spec: SpecArgument = DEFAULT_SPEC,
    overrides: OverridesArgument = None,
    output: Annotated[Path, typer.Option("--output", "-o", help="The file to write.")] = Path("pipeline.yaml"),
    steps_image: Annotated[
        str | None, typer.Option(help="The image in which a remote engine runs the steps. By default the site file's.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """It also lists whatever a run on Vertex or KFP would miss. It replaces only a file that it wrote.

    `python -m pipelines.compile` is the same. In a folder that has a `pipelines` of its own, add `-P` before `-m`.
    """
    if "=" in spec and ":" not in spec.partition("=")[0] and not Path(spec[:255]).exists():
        spec, overrides = DEFAULT_SPEC, [spec, *(overrides or ())]
    compiled = compile_to(output, spec, overrides or (), steps_image)
    if compiled.private:
        say(f"The env file's {compiled.private[0]} is private, so the YAML names a spec in the results store.")
    if as_json:
        print_json({"pipeline": str(output), "steps_image": compiled.steps_image, "missing": compiled.missing})
        return
    print(f"Wrote {output}")
    if compiled.missing:
        lines = ["It cannot run on Vertex or in-cluster KFP as it stands:", *compiled.missing]
        console(stderr=True).print("\n  - ".join(lines), style="yellow", soft_wrap=True)
