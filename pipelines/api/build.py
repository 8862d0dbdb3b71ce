"""Building an image outside any run."""

import signal

from components.images.build_monitor import BuildMonitor
from components.images.obtain import obtain_steps_image, obtain_workload_image
from components.spec.model import Spec
from components.store.run import Image


def build_image(spec: Spec, monitor: BuildMonitor, *, steps: bool, steps_base: str | None, dry_run: bool) -> Image:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the build is cancelled on the way out.
    if steps:
        return obtain_steps_image(spec, monitor, base=steps_base, dry_run=dry_run)
    return obtain_workload_image(spec, monitor, dry_run=dry_run)
