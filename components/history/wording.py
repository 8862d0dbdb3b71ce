"""A finding as a sentence."""

from components.history.metrics import format_metric, metric
from components.history.tracker import Finding, Status


def describe_finding(name: str, finding: Finding, min_runs: int) -> str:
    subject = f"{metric(name).label} is {format_metric(name, finding.value)}"
    if finding.status is Status.ACCEPTED:
        return f"{subject}, which was accepted as the new level."
    if finding.baseline is None or finding.change is None or finding.interval is None:
        return f"{subject}, with too little history to judge: {finding.baseline_runs} of {min_runs} comparable runs."
    runs = f"{finding.baseline_runs} run{'s' * (finding.baseline_runs != 1)}"
    baseline = f"the baseline of {format_metric(name, finding.baseline)} over {runs}"
    interval = f"95% interval {finding.interval[0]:+.1%} to {finding.interval[1]:+.1%}"
    if finding.status in (Status.STEADY, Status.RECOVERED):
        if finding.status is Status.RECOVERED:
            standing = "back in line with"
        else:
            standing = "better than" if _is_outside_band(finding) else "in line with"
        return f"{subject}, {standing} {baseline} ({finding.change:+.1%})."
    size = f"{abs(finding.change):.1%} {'above' if finding.change > 0 else 'below'} {baseline} ({interval})"
    size = f"and the last {finding.change_runs} runs average {size}" if finding.change_runs > 1 else size
    if finding.status is Status.IMPROVED:
        return f"{subject}, {size}, which is the new level since {finding.since}."
    return f"{subject}, {size}; the first bad run is {finding.since}."


def _is_outside_band(finding: Finding) -> bool:
    return finding.band is not None and not finding.band[0] <= finding.value <= finding.band[1]
