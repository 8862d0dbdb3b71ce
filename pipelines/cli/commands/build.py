"""`meshmark build`: build an image without running anything."""

from typing import Annotated

import typer

from components.spec.document import NO_SPEC
from pipelines.cli.common import DryRunOption, JsonOption, OverridesArgument, SpecArgument, print_json

commands = typer.Typer()

StepsOption = Annotated[bool, typer.Option("--steps", help="Build the image that the pipeline's steps run in.")]
StepsBaseOption = Annotated[
    str | None, typer.Option("--steps-base", metavar="IMAGE", help="With --steps: the image to build on.")
]


@commands.command(rich_help_panel="Prepare a site")
def build(
    spec: SpecArgument = NO_SPEC,
    overrides: OverridesArgument = None,
    steps: StepsOption = False,
    steps_base: StepsBaseOption = None,
    dry_run: DryRunOption = False,
    as_json: JsonOption = False,
) -> None:
    """Build and push the spec's image unless the registry has it, and print its digest.

    With no SPEC, the site file and overrides alone describe it.
    """
    import re
    import signal

    from components.errors import BadInputError
    from components.images.obtain import obtain_steps_image, obtain_workload_image
    from components.images.watch import TerminalWatch
    from components.spec.load import load_spec

    if steps_base and not steps:
        raise BadInputError("--steps-base goes with --steps. The trainer's base is image.base=IMAGE.")
    words = overrides or []
    if re.match(r"[\w.]+=", spec):
        spec, words = NO_SPEC, [spec, *words]
    loaded = load_spec(spec, words)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the build is cancelled on the way out.
    if steps:
        image = obtain_steps_image(loaded, TerminalWatch(), base=steps_base, dry_run=dry_run)
    else:
        image = obtain_workload_image(loaded, TerminalWatch(), dry_run=dry_run)
    if as_json:
        print_json({"ref": image.ref, **image.environment})
    elif image.ref:
        print(image.ref)
    else:
        print_json(image.environment["request"])
