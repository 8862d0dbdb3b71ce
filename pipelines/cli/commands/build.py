"""`meshmark build`: build an image without running anything."""

import re
import signal
from functools import partial
from typing import Annotated

import typer

from components.core.errors import BadInputError
from components.images.build_monitor import TerminalMonitor
from components.images.obtain import obtain_steps_image, obtain_workload_image
from components.spec.document import NO_SPEC
from components.spec.load import load_spec
from pipelines.cli.options import DryRunOption, JsonOption, OverridesArgument, SpecArgument
from pipelines.cli.output import print_json

StepsOption = Annotated[bool, typer.Option("--steps", help="Build the image that the pipeline's steps run in.")]
StepsBaseOption = Annotated[
    str | None, typer.Option("--steps-base", metavar="IMAGE", help="With --steps: the image to build on.")
]


def build(
    spec: SpecArgument = NO_SPEC,
    overrides: OverridesArgument = None,
    steps: StepsOption = False,
    steps_base: StepsBaseOption = None,
    dry_run: DryRunOption = False,
    as_json: JsonOption = False,
) -> None:
    """With no SPEC, the site file and overrides alone describe it.

    `--dry-run` looks in the registry, and prints the request or commands that it would send. `--json` gives `ref`, and
    the facts about the image that a result's `environment` would hold.
    """
    if steps_base and not steps:
        raise BadInputError("--steps-base goes with --steps. The trainer's base is image.base=IMAGE.")
    words = overrides or []
    if re.match(r"[\w.]+=", spec):
        spec, words = NO_SPEC, [spec, *words]
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the build is cancelled on the way out.
    obtain = partial(obtain_steps_image, base=steps_base) if steps else obtain_workload_image
    image = obtain(load_spec(spec, words), TerminalMonitor(), dry_run=dry_run)
    if as_json:
        print_json({"ref": image.ref, **image.environment})
    elif image.ref:
        print(image.ref)
    else:
        print_json(image.environment["request"])
