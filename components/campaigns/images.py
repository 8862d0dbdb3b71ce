"""Building each of a campaign's images once, and holding every variant to the code that it began with."""

import copy
import json
import threading
from collections import defaultdict
from contextlib import suppress

from components.campaigns.policy import label, policy_for
from components.core.blobs.base import DamagedError
from components.core.errors import MeshmarkError, UnavailableError
from components.core.outcome import Outcome
from components.images.host_image import obtain_image
from components.images.naming import image_name
from components.spec.model import Spec
from components.store.campaign import Campaign, Trial
from components.store.run import Image
from components.targets.kubernetes.gpudirect import fabric_in_use


def image_key(spec: Spec) -> str:
    """Equal for specs that would build the same image. The trainer's also holds the NCCL that its machines need."""
    fabric = fabric_in_use(spec, spec.target.pods) if spec.image.form == "trainer" else None
    return json.dumps([spec.image.model_dump(mode="json"), image_name(spec), fabric and fabric.nccl], sort_keys=True)


class Images:
    def __init__(self, campaign: Campaign) -> None:
        self._may_change = policy_for(campaign.plan).runs_are_independent
        self._variants = campaign.plan.variants
        self._locks: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._firsts = {name: each.image for name, each in self._variants.items() if each.image}
        self._built: dict[str, Image] = {}
        self._failures: dict[str, tuple[str, str]] = {}  # Each with the variant that met it.
        self._commits: dict[tuple[str | None, str | None], str] = {}  # Of branches.

    def remember(self, trial: Trial, image: Image | None = None) -> None:
        with suppress(DamagedError):
            if image := image or trial.image():
                self._firsts.setdefault(trial.variant, image)
                if image.ref:
                    self._built.setdefault(image_key(trial.spec), image)
                if trial.spec.image.is_from_git and (commit := image.environment.get("commit")):
                    self._commits.setdefault((trial.spec.image.source, trial.spec.image.revision), commit)

    def obtain(self, trial: Trial) -> Image:
        if problem := self._variants[trial.variant].problem:
            raise MeshmarkError(problem)
        if (first := self._firsts.get(trial.variant)) and first.ref:
            return first
        if not trial.spec.target.needs_image:
            return _unless_changed(self._build(trial), None if self._may_change else first, trial)
        with self._locks[key := image_key(trial.spec)]:
            # The variant itself gets a second try, since two failures in a row are held against it.
            if (failure := self._failures.get(key)) and failure[0] != trial.variant and key not in self._built:
                raise MeshmarkError(failure[1])
            try:
                return self._built.get(key) or self._build(trial)
            except MeshmarkError as error:
                if error.outcome is Outcome.FAILED:  # Anything else may have passed by the next run.
                    self._failures[key] = trial.variant, str(error)
                raise

    def _build(self, trial: Trial) -> Image:
        pinned, section = copy.copy(trial), trial.spec.image  # The stored spec keeps the branch's name.
        if section.is_from_git and (commit := self._commits.get((section.source, section.revision))):
            pinned.spec = trial.spec.with_image(revision=commit)
        self.remember(trial, image := obtain_image(pinned))
        return image


def _unless_changed(image: Image, first: Image | None, trial: Trial) -> Image:
    """A variant that runs in the working directory must stay as it was."""
    if first and (commit := first.environment.get("commit")) and commit != image.environment.get("commit"):
        raise UnavailableError(
            f"{label(trial.variant)} began at commit {commit[:12]}, which the working directory has left. "
            f"Check that out, and run `meshmark resume {trial.campaign.id}`."
        )
    if first and first.edits != image.edits:
        raise UnavailableError(
            f"Files have been edited since {label(trial.variant)} first ran. Undo that and resume, or start anew."
        )
    return image
