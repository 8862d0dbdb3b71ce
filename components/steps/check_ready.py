"""Step `check-ready`: wait for what may yet come right, and fail at once on what cannot."""

import time

from components.errors import UnavailableError
from components.progress import Announcer
from components.readiness import check_readiness, in_words, obstacles, prospective_gang
from components.spec.base import format_duration
from components.steps.guard import step_of
from components.store.runs import Readiness
from components.targets.base import Level, open_target


def check_ready(run_parameter: str) -> None:
    with step_of(run_parameter, "check-ready") as run:
        spec, announcer = run.spec, Announcer(run)
        announcer.say("check-ready")
        target, gang = open_target(spec), prospective_gang(spec, run.id)
        deadline = time.monotonic() + spec.limits.start
        while True:
            run.raise_if_halted()
            findings = check_readiness(spec, target, gang)
            if not (blocking := obstacles(findings)):
                break
            problems = "".join(f"\n  - {in_words(finding)}" for finding in blocking)
            if blocking[0].level is Level.NEVER:
                raise UnavailableError(f"Not ready:{problems}")
            if (left := deadline - time.monotonic()) <= 0:
                raise UnavailableError(
                    f"Not ready within limits.start ({format_duration(spec.limits.start)}):{problems}"
                )
            announcer.say("check-ready", f"Not ready yet: {blocking[0].message}")
            time.sleep(min(left, 5 * target.poll_s))
        for finding in findings:
            print(f"{finding.level}: {in_words(finding)}")
        run.create("readiness.json", Readiness(warnings=[in_words(f) for f in findings if f.level is Level.WARNING]))
