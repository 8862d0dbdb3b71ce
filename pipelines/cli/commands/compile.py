"""`meshmark compile`."""

from pathlib import Path
from typing import Annotated

import typer

from components.spec.credentials import private_values
from components.steps.remote_checks import local_dependencies, missing_uploads
from pipelines.cli.options import JsonOption, OverridesArgument, SpecArgument
from pipelines.cli.output import console, print_json, say
from pipelines.dag import compiler
from pipelines.dag.yaml_file import DEFAULT_SPEC, DEFAULT_STEPS_IMAGE


def compile_pipeline(
    spec: SpecArgument = DEFAULT_SPEC,
    overrides: OverridesArgument = None,
    output: Annotated[Path, typer.Option("--output", "-o", help="The file to write.")] = Path("pipeline.yaml"),
    steps_image: Annotated[
        str | None, typer.Option(help="The image in which a remote engine runs the steps. By default the site file's.")
    ] = None,
    build: Annotated[
        bool, typer.Option("--build", help="First upload a local source, and build the image if the steps cannot.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """It also lists whatever a run on Vertex or KFP would miss. It replaces only a file that it wrote.

    `python -m pipelines.compile` is the same. In a folder that has a `pipelines` of its own, add `-P` before `-m`.
    """
    if "=" in spec and ":" not in spec.partition("=")[0] and not Path(spec[:255]).exists():
        spec, overrides = DEFAULT_SPEC, [spec, *(overrides or ())]
    if build:
        from pipelines.engines.submission import shipped_overrides

        overrides = shipped_overrides(spec, overrides or ())
    resolved = compiler.compile_pipeline(output, spec, overrides or (), steps_image)
    missing = [*local_dependencies(resolved), *compiler.missing_from_site(resolved), *missing_uploads(resolved)]
    for name in list(private_values(resolved))[:1]:
        say(f"The env file's {name} is private, so the YAML names a spec in the results store.")
    if as_json:
        image = resolved.engine.steps_image or DEFAULT_STEPS_IMAGE
        print_json({"pipeline": str(output), "steps_image": image, "missing": missing})
        return
    print(f"Wrote {output}")
    if missing:
        lines = ["It cannot run on Vertex or in-cluster KFP as it stands:", *missing]
        console(stderr=True).print("\n  - ".join(lines), style="yellow", soft_wrap=True)
