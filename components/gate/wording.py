"""A finding in words."""

from components.gate.finding import Finding
from components.gate.thresholds import PROMPT_RUNS, USEFUL_CHANGE
from components.spec.metrics import ELAPSED, format_metric, metric
from components.store.result import Status


def describe_finding(name: str, finding: Finding, min_runs: int) -> str:
    subject = f"{metric(name).label} is {format_metric(name, finding.value)}"
    if finding.status is Status.ACCEPTED:
        return f"{subject}, which was accepted as the new level."
    if finding.baseline is None:
        return f"{subject}, with too little history to judge: {finding.baseline_runs} of {min_runs} comparable runs."
    runs = f"{finding.baseline_runs} run{'s' * (finding.baseline_runs != 1)}"
    baseline = f"the baseline of {format_metric(name, finding.baseline)} over {runs}"
    if finding.allowed is not None:
        return f"{subject}, {_against_allowance(name, finding, baseline)}"
    sentence = f"{subject}, {_against_noise(finding, baseline)}"
    return sentence if name == ELAPSED else f"{sentence} {_sensitivity(finding)}"


def suspect_note(name: str, change: float | None) -> str:
    return (
        f"{metric(name).label} is suspect, at {change:+.1%}. Healthy benchmarks have such runs now and then, "
        "so it is a regression only if it lasts. To fail such a run at once, set gate.strict."
    )


def describe_machine_change(before: str | None, after: str | None, since: str) -> str | None:
    """Nothing, unless both processors are known and differ."""
    if not (before and after) or before == after:
        return None
    return f"The machine changed since {since}: processor {before} → {after}. That alone can change the speed."


def _against_allowance(name: str, finding: Finding, baseline: str) -> str:
    change = "" if finding.change is None else f" ({finding.change:+.1%})"
    allowed = f"{100 * (finding.allowed or 0):g}%"
    if finding.status is Status.REGRESSED:
        return (
            f"which has left {baseline}{change}; the first bad run is {finding.since}. "
            f"The limit gate.unchanged.{name} is {allowed} either way."
        )
    return f"{'back ' * (finding.status is Status.RECOVERED)}within {allowed} of {baseline}{change}."


def _against_noise(finding: Finding, baseline: str) -> str:
    change, (low, high) = finding.change or 0.0, finding.interval or (0.0, 0.0)
    if finding.is_overruled:
        return f"{change:+.1%} from {baseline}, but the elapsed time is not, so time only moved between steps."
    if finding.status is Status.RECOVERED:
        return f"back in line with {baseline} ({change:+.1%})."
    if finding.status is Status.STEADY:
        return f"{'better than' if _is_outside_band(finding) else 'in line with'} {baseline} ({change:+.1%})."
    size = f"{abs(change):.1%} {'above' if change > 0 else 'below'} {baseline}"
    if finding.status is Status.SUSPECT:
        return f"{size}, which is suspect until the next run."
    if finding.strict:
        return f"{size}, which is suspect, and so fails under gate.strict; the first bad run is {finding.since}."
    size += f" (95% interval {low:+.1%} to {high:+.1%})"
    size = f"and the last {finding.change_runs} runs average {size}" if finding.change_runs > 1 else size
    if finding.status is Status.IMPROVED:
        return f"{size}, which is the new level since {finding.since}."
    if not finding.on_top_of:
        return f"{size}; the first bad run is {finding.since}."
    return (
        f"{size}; the first bad run is {finding.since}, of a new regression of {finding.added:+.1%} "
        f"on top of the one since {finding.on_top_of[-1]}."
    )


def _sensitivity(finding: Finding) -> str:
    baseline, (low, high) = finding.baseline or 1.0, finding.band or (1.0, 1.0)
    sentence = (
        f"This history would catch a lasting change of {finding.detectable:.1%} within {PROMPT_RUNS} runs, "
        f"and one run is in line from {low / baseline - 1:+.1%} to {high / baseline - 1:+.1%}."
    )
    if finding.coarse:
        sentence += f" That is too coarse to catch {USEFUL_CHANGE:.0%}: it needs more runs, or steadier ones."
    return sentence


def _is_outside_band(finding: Finding) -> bool:
    return finding.band is not None and not finding.band[0] <= finding.value <= finding.band[1]
