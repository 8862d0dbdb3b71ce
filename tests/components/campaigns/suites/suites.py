"""Suites whose runs are made up, and suites of small real programs."""

from pathlib import Path

from components.campaigns.closing import publish
from components.campaigns.suites.load import load_suite
from components.core.blobs.store import open_blobs
from components.store.campaign import Suite
from tests.components.gate.runs import SPEC, Bench


def open_suite(text, run_id="night", *overrides):
    Path("nightly.yaml").write_text(text)
    plan = load_suite("nightly.yaml", overrides).plan
    suite = Suite(open_blobs(plan.shared_spec.results), run_id)
    suite.begin(plan, plan.shared_spec)
    return suite


def runs_of(suite):
    return [suite.trial(each.number) for each in suite.plan.variants.values()]


class Nights:
    """Each night, a benchmark has a step time, or an outcome, or is `None` and never starts."""

    def __init__(self, *names, **entries):
        self.bench, self.count = Bench(), 0
        self.entries = dict.fromkeys(names, "") | entries

    def night(self, commit="a" * 40, reason="It broke.", **changed):
        self.count += 1
        items = "".join(f"\n  - {{spec: '{SPEC}', name: {name}, {more}}}" for name, more in self.entries.items())
        suite = open_suite(f"defaults: {{alerts.webhook: env:HOOK}}\nbenchmarks:{items}", f"night{self.count}")
        for run in runs_of(suite):
            if (how := changed.get(run.variant, 1.0)) is not None:
                fields = {"outcome": how, "reason": reason} if isinstance(how, str) else {}
                words = (f"name={run.variant}", "gate.min_runs=3", "gate.strict=true")
                self.bench.run(None if fields else how, *words, run_id=run.id, environment={"commit": commit}, **fields)
                run.mark_closed()
        return publish(suite)
