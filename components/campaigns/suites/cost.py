"""The most that one run of a suite can spend."""

from collections.abc import Sequence
from dataclasses import dataclass

from components.campaigns.experiments.planning import most_confirmation_spending
from components.spec.model import Spec


@dataclass(frozen=True, kw_only=True)
class Most:
    host_hours: float
    cost: float | None  # Of the benchmarks that have a price. None if none has.

    @classmethod
    def of_benchmark(cls, spec: Spec) -> "Most":
        """If it ran until `limits.total`, and so did every trial that confirms it."""
        hours, price = spec.machines.total_hosts * spec.limits.total / 3600, spec.hardware.price_per_host_hour
        own = cls(host_hours=hours, cost=None if price is None else hours * price)
        if not spec.gate.confirm:
            return own
        trials = most_confirmation_spending(spec)
        paid_hours = trials.cost / price if trials.cost is not None and price else trials.host_hours
        return cls.total([own, cls(host_hours=paid_hours, cost=trials.cost)])

    @classmethod
    def total(cls, parts: Sequence["Most"]) -> "Most":
        costs = [each.cost for each in parts if each.cost is not None]
        return cls(host_hours=sum(each.host_hours for each in parts), cost=sum(costs) if costs else None)
