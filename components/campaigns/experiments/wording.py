"""An experiment's findings in words."""

from collections.abc import Mapping, Sequence

from components.campaigns.experiments.ab import AB, TIMES_A_STEP
from components.campaigns.experiments.bisect import Bisection, Difference
from components.campaigns.experiments.paired import FEWEST_PAIRS, SAME_WITHIN
from components.campaigns.policy import label
from components.core.outcome import Outcome
from components.reports.experiment import in_percent
from components.spec.metrics import format_metric, metric
from components.store.experiment_result import Verdict
from components.store.result import Commit, Result

BROKEN = (Outcome.FAILED, Outcome.INVALID)


def does_not_run(variant: str, trial: Result) -> str:
    return f"{label(variant)} does not run. Its second try, {trial.run_id}, ended {trial.outcome}: {trial.reason}"


def describe_ab(ab: AB) -> str:
    if not ab.estimates:
        return f"It takes {FEWEST_PAIRS} pairs to tell anything, and it has {len(ab.pairs)}."
    if ab.verdict is Verdict.INCONCLUSIVE and (names := ab.partly_measured):
        return f"Only some trials measured {' and '.join(names)}, so B may differ from A. {describe_change(ab)}"
    is_time = metric(ab.leading).unit == "s"
    margin = max(SAME_WITHIN, ab.criterion(ab.leading).tolerance)
    return {
        Verdict.SLOWER: f"B is {'slower' if is_time else 'worse'} than A",
        Verdict.FASTER: f"B is {'faster' if is_time else 'better'} than A",
        Verdict.SAME: f"B is the same as A, to within {100 * margin:g}%",
    }.get(ab.verdict, "The noise hides whether B differs from A") + f". {describe_change(ab)}"


def describe_bisection(bisection: Bisection, culprits: Sequence[Difference], commits: Mapping[str, Commit]) -> str:
    ends, others = bisection.ends, len(bisection.candidates) - len(culprits)
    if not (bisection.is_broken or ends.estimates):
        return "The ends have not been compared yet."
    if not (bisection.is_broken or ends.verdict is Verdict.SLOWER):
        shown = "is not" if ends.verdict is not Verdict.INCONCLUSIVE else "was not shown to be"
        return f"The bad revision {shown} slower than the good one. {describe_change(ends)}"
    sentences = [_describe_culprit(each, commits[each.new]) for each in culprits]
    if not culprits:
        what = "does not run" if bisection.is_broken else "is slower"
        sentences.append(f"The bad revision {what}, but no one commit is confirmed as the cause.")
    if others:
        sentences.append(
            f"{others} {'other ' * bool(culprits)}commit{'s remain' if others > 1 else ' remains'} suspect."
        )
    if count := len(bisection.skipped):
        sentences.append(f"It skipped {count} commit{'s' * (count > 1)} that did not run.")
    return " ".join(sentences)


def describe_change(ab: AB) -> str:
    name = ab.leading
    a, b = (format_metric(name, value) for value in ab.medians(name))
    is_scaled = ab.work_ratio != 1 and name in TIMES_A_STEP
    work = f", with {ab.work_ratio:.3g} times the work in a step. For the same work" * is_scaled
    return f"{metric(name).label} went from {a} to {b}{work}: {_size(ab)}, over {len(ab.pairs)} pairs."


def _size(ab: AB) -> str:
    found, lower_is_better = ab.estimates[ab.leading], ab.criterion(ab.leading).lower_is_better
    return "{} ({})".format(*in_percent(found.change, found.interval, lower_is_better=lower_is_better))


def _describe_culprit(culprit: Difference, commit: Commit) -> str:
    what = f"changed {metric(culprit.ab.leading).label.lower()} by {_size(culprit.ab)}" if culprit.ab else "broke it"
    return f'{label(commit.id)} {what}: "{commit.subject}", by {commit.author}.'
