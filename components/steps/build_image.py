"""Step `build-image`: make sure that the hosts' image exists, and pin it."""

from components.images.step import obtain_image
from components.steps.guard import step_of
from components.steps.parameters import encode


def build_image(run_parameter: str) -> str:
    """Returns the image's digest reference, or `none`. The first one stored is what every attempt runs."""
    with step_of(run_parameter, "build-image") as run:
        run.raise_if_halted()
        image = run.image() or run.settle("image.json", obtain_image(run))
        return encode(image.ref or "none")
