"""Step `build-image`: make sure that the hosts' image exists, and pin it."""

from components.images.host_image import obtain_image
from components.steps.parameters import encode
from components.steps.step_context import step_before_training
from components.store.run import Run

_DONE = "built"


def build_image(run_parameter: str) -> str:
    """Returns the image's digest reference, or `none`. The first one stored is what every attempt runs."""
    with step_before_training(run_parameter, "build-image") as run:
        run.raise_if_halted()
        image = run.image() or run.get_or_create("image.json", obtain_image(run))
        run.blobs.create(run.name(_DONE), b"")
        return encode(image.ref or "none")
    return "none"


def is_built(run: Run) -> bool:
    """Whether the step has done its part. The command that submits a run may store the image long before."""
    return run.blobs.read(run.name(_DONE)) is not None
