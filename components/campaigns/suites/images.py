"""Building each of a suite's images once, and running every benchmark at one commit of a branch."""

import json
import threading
from collections import defaultdict

from components.campaigns.experiments.planning import with_image
from components.core.errors import MeshmarkError
from components.core.outcome import Outcome
from components.images.host_image import obtain_image
from components.images.naming import image_name
from components.spec.model import Spec
from components.store.run import Image, Run
from components.store.suite import Suite
from components.targets.kubernetes.gpudirect import fabric_in_use


def image_key(spec: Spec) -> str:
    """Equal for specs that would build the same image. The trainer's also holds the NCCL that its machines need."""
    fabric = fabric_in_use(spec, spec.target.pods) if spec.image.form == "trainer" else None
    return json.dumps([spec.image.model_dump(mode="json"), image_name(spec), fabric and fabric.nccl], sort_keys=True)


class SuiteImages:
    def __init__(self, suite: Suite) -> None:
        self._suite = suite
        self._locks: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._images: dict[str, Image | MeshmarkError] = {}
        self._commits: dict[tuple[str | None, str | None], str] = {}

    def remember(self, run: Run, image: Image | None) -> None:
        if image and image.ref:
            self._images.setdefault(image_key(run.spec), image)
        if image and run.spec.image.is_from_git and (commit := image.environment.get("commit")):
            self._commits.setdefault((run.spec.image.source, run.spec.image.revision), commit)

    def obtain(self, place: int) -> Image:
        run, benchmark = self._suite.runs[place], self._suite.plan.benchmarks[place]
        if benchmark.problem:
            raise MeshmarkError(benchmark.problem)
        if benchmark.image:
            return benchmark.image
        if not run.spec.target.needs_image:
            return self._build(run)
        with self._locks[key := image_key(run.spec)]:
            if isinstance(known := self._images.get(key), MeshmarkError):
                raise MeshmarkError(str(known))
            try:
                return known or self._build(run)
            except MeshmarkError as error:
                if error.outcome is Outcome.FAILED:  # Anything else may have passed by the next benchmark.
                    self._images[key] = error
                raise

    def _build(self, run: Run) -> Image:
        pinned = Run(run.blobs, run.id)  # The stored spec keeps the branch's name.
        commit = self._commits.get((run.spec.image.source, run.spec.image.revision))
        pinned.spec = with_image(run.spec, revision=commit) if commit and run.spec.image.is_from_git else run.spec
        self.remember(run, image := obtain_image(pinned))
        return image
