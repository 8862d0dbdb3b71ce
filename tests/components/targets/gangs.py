"""Gangs as the pipeline makes them, for any target."""

import time
import uuid

from components.run.gangs import make_gang
from components.spec.load import load_spec
from components.targets.registry import open_target


def gang_of(spec, *overrides, lasts_s=3600):
    """A function that opens the target afresh, as another step would; and a gang with a name of its own."""
    loaded = load_spec(spec, overrides, site="")
    run_id, expires_at = uuid.uuid4().hex[:8], time.time() + lasts_s
    gang = make_gang(loaded, run_id=run_id, attempt=0, image=loaded.image.ref, expires_at=expires_at)
    return lambda: open_target(loaded), gang
