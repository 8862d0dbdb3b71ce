"""Everything that can be known to stop a run before its hosts start."""

import logging
import os
import time
from collections.abc import Sequence
from pathlib import Path

from components.connect.secrets import resolve_secret
from components.core.blobs.base import StoreError, is_remote
from components.core.blobs.store import open_blobs
from components.core.errors import MeshmarkError, UnavailableError
from components.core.readiness import Finding, Level
from components.core.redaction.redactor import is_hidden_in_logs
from components.images.host_image import describe_image
from components.run.gangs import expiry, make_gang
from components.spec.base import format_duration
from components.spec.model import Spec
from components.store.progress import ProgressWriter
from components.store.run import Readiness, Run
from components.targets.base import Gang, Target
from components.targets.registry import open_target
from components.workloads.registry import open_workload

_log = logging.getLogger(__name__)


def prospective_gang(spec: Spec, run_id: str) -> Gang:
    """The first gang as it would be, before its image is built."""
    image = describe_image(spec)["ref"]
    return make_gang(spec, run_id=run_id, attempt=0, image=image, expires_at=expiry(spec, now=time.time()))


def await_readiness(run: Run) -> None:
    """Waits for what may yet come right, and fails at once on what cannot."""
    spec, progress_writer = run.spec, ProgressWriter(run)
    progress_writer.say("check-ready")
    target, gang = open_target(spec), prospective_gang(spec, run.id)
    deadline = time.monotonic() + spec.limits.start
    while True:
        run.raise_if_halted()
        findings = check_readiness(spec, target, gang)
        if not (blocking := obstacles(findings)):
            break
        problems = "".join(f"\n  - {describe_finding(finding)}" for finding in blocking)
        if blocking[0].level is Level.NEVER:
            raise UnavailableError(f"Not ready:{problems}")
        if (left := deadline - time.monotonic()) <= 0:
            raise UnavailableError(f"Not ready within limits.start ({format_duration(spec.limits.start)}):{problems}")
        progress_writer.say("check-ready", f"Not ready yet: {blocking[0].message}")
        time.sleep(min(left, 5 * target.poll_s))
    for finding in findings:
        _log.info(f"{finding.level}: {describe_finding(finding)}")
    warnings = [describe_finding(finding) for finding in findings if finding.level is Level.WARNING]
    facts = {name: value for finding in findings for name, value in finding.facts.items()}
    run.create("readiness.json", Readiness(warnings=warnings, environment=facts))


def check_readiness(spec: Spec, target: Target, gang: Gang) -> list[Finding]:
    findings = [_results(spec.results), *_image(spec), *_secrets(spec), *open_workload(spec).check()]
    try:
        return findings + target.check(gang)
    except MeshmarkError as error:
        return [*findings, Finding(Level.NEVER, "target", str(error))]


def obstacles(findings: Sequence[Finding]) -> list[Finding]:
    """What keeps the run from starting, the hopeless first."""
    return [finding for level in (Level.NEVER, Level.NOT_YET) for finding in findings if finding.level is level]


def describe_finding(finding: Finding) -> str:
    return f"{finding.subject}: {finding.message}" + (f" Fix: {finding.fix}" if finding.fix else "")


def _results(location: str) -> Finding:
    if is_remote(location):
        blobs, probe = open_blobs(location), f".probe-{os.urandom(8).hex()}"
        try:
            blobs.create(probe, b"")
            blobs.remove(probe)
        except StoreError as error:
            return Finding(Level.NEVER, "results", str(error))
        return Finding(Level.OK, "results", f"{location} is writable.")
    # Checking must not create the folder, so ask the nearest one that exists.
    nearest = next(path for path in (Path(location), *Path(location).parents) if os.access(path, os.F_OK))
    fix = "Set results= to a folder that you can write."
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        return Finding(Level.NEVER, "results", f"{nearest} is not a writable folder.", fix)
    space = os.statvfs(nearest)
    free_mib = space.f_bavail * space.f_frsize / 2**20
    level = Level.OK if free_mib >= 100 else Level.WARNING if free_mib >= 1 else Level.NEVER
    fix = "" if level is Level.OK else "Free some space, or set results= to another place."
    return Finding(level, "results", f"{location} is writable, with {free_mib:,.0f} MiB free.", fix)


def _image(spec: Spec) -> list[Finding]:
    """Only warnings: the build-image step decides, and a cluster can be checked before there is a registry."""
    if not spec.target.needs_image and (ignored := spec.image.ignored_keys(spec)):
        problem = f"These hosts run their machines' own software, so this has no effect: {', '.join(ignored)}."
        return [Finding(Level.WARNING, "image", problem)]
    problem = "A run that must build its image ends unavailable."
    return [Finding(Level.WARNING, "image", problem, missing) for missing in describe_image(spec).get("warnings", [])]


def _secrets(spec: Spec) -> list[Finding]:
    """A pod can be given a Kubernetes Secret that this step may not read, so those are left to the target."""
    findings = []
    for name, reference in spec.host_secrets.items():
        try:
            is_readable = spec.target.is_local or not reference.startswith("k8s:")
            if is_readable and not is_hidden_in_logs(resolve_secret(reference, spec).strip()):
                plain = f"The secret {name} is a short number or word, so it is not hidden in the hosts' logs."
                findings.append(Finding(Level.WARNING, "secrets", plain, "Use 8 characters or more."))
        except MeshmarkError as error:
            findings.append(Finding(Level.NEVER, "secrets", str(error)))
    return findings
