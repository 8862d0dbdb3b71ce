"""Batch's exit codes and events, in plain words."""

import re
from collections.abc import Sequence

from components.targets.base import FailureReason
from components.targets.batch.job import ERROR_PREFIX, Object

# https://cloud.google.com/batch/docs/troubleshooting#reserved-exit-codes
RESERVED_CODES = {
    50000: (FailureReason.LOST, "Batch ended its task, and gives no reason"),
    50001: (FailureReason.PREEMPTED, "Compute Engine took its spot VM back"),
    50002: (FailureReason.LOST, "its VM stopped reporting to Batch, as one does when it runs out of memory or disk"),
    50003: (FailureReason.LOST, "its VM was rebooted"),
    50004: (FailureReason.LOST, "its VM and task stopped responding"),
    50005: (FailureReason.LOST, "it reached its deadline in Batch"),
    50006: (FailureReason.LOST, "its VM was recreated"),
}

NO_CAPACITY = re.compile(r"QUOTA_EXCEEDED|RESOURCE_POOL_EXHAUSTED|does not have enough resources")
# Batch would wait two days for a quota of 0 to grow.
NO_QUOTA = re.compile(r"Quota '\w+' exceeded\.\s+Limit: 0(\.0)? ")

# The first that matches explains why a task's program never began.
_CAUSES = {
    r"no space left": "the boot disk is full. Raise target.disk_gb",
    r"pull access denied|manifest (for \S+ )?(unknown|not found)|downloadArtifacts|(failed to|error) pull": (
        "the image cannot be pulled. Check its name, and that the VMs' account has roles/artifactregistry.reader"
    ),
    r"(driver|nvidia|cos-gpu-installer).{0,80}(install|fail)|install.{0,80}(driver|nvidia)": (
        "the GPU driver did not install. Set target.os_image=batch-cos or another target.driver_version, "
        "and give the VMs a route to the internet"
    ),
    r"docker.{0,40}install|install.{0,80}docker|docker: (command )?not found": (
        "Docker did not install. Set target.os_image=batch-cos, which has it"
    ),
    r"could not select device driver|unknown or invalid runtime": (
        "Docker has no NVIDIA runtime. Remove --gpus and --runtime from target.options: Batch passes the GPU itself"
    ),
    r"secretmanager\.versions\.access": (
        "a secret cannot be read. Check that the VMs' account has roles/secretmanager.secretAccessor on it"
    ),
    r"no VM has agent reporting": (
        "no VM reported to Batch. Check that the VMs' account has roles/batch.agentReporter, and that they can reach "
        "Google's APIs"
    ),
}
_STATE_CHANGE = re.compile(r"Job state is set from \w+ to \w+ for job \S+\s*|Task state is updated from \w+ to \w+")


def latest_event(job: Object) -> str:
    """The latest of the job's events that says more than a change of state."""
    events = reversed(job["status"].get("statusEvents", ()))
    texts = (_STATE_CHANGE.sub("", event.get("description", "")).strip(" .") for event in events)
    return " ".join(next(filter(None, texts), "").split())[:800]


def why_not_started(said: Sequence[str]) -> str:
    """From what Batch and the VM said: the likely cause with its fix, then their own words."""
    if refusals := [line.removeprefix(ERROR_PREFIX) for line in said if line.startswith(ERROR_PREFIX)]:
        return refusals[-1]
    words = " | ".join(" ".join(line.split())[:600] for line in said if line.strip())
    cause = next((plain for pattern, plain in _CAUSES.items() if re.search(pattern, words, re.IGNORECASE)), None)
    if cause:
        return f"{cause}. Batch says: {words}"
    return f"Batch says: {words}" if words else "Batch gives no reason"
