"""What the hosts' stacks say about a gang that makes no progress."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping

from components.core.text import name_hosts, printable
from components.measure.observations import Observed, Stacks
from components.run.facts import Facts
from trainer.observer.host import stacks_interval

_MOST_PLACES = 3


def current_stacks(facts: Facts, hosts: Mapping[int, Observed]) -> dict[int, Stacks]:
    """For each host, that of the process which is likeliest to hold up the others."""
    fresh = {host: [each for each in seen.stacks.values() if each.t >= _oldest(facts)] for host, seen in hosts.items()}
    return {host: min(found, key=lambda each: (-each.weight, each.is_in_jax)) for host, found in fresh.items() if found}


def not_in_jax(stacks: Mapping[int, Stacks], hosts: Mapping[int, Observed]) -> list[int]:
    """Where some hosts wait in JAX, the others are what they wait for."""
    waiting = {host for host, each in stacks.items() if each.is_in_jax}
    return sorted(hosts.keys() - waiting) if waiting else []


def elsewhere(stacks: Mapping[int, Stacks]) -> list[int]:
    """The hosts that are not where most are."""
    place, count = (Counter(each.place for each in stacks.values()).most_common(1) or [("", 0)])[0]
    return sorted(host for host, each in stacks.items() if each.place != place and 2 * count > len(stacks))


def where_stuck(facts: Facts, hosts: Mapping[int, Observed]) -> str:
    """The end of a sentence that has named these hosts."""
    stacks, places = current_stacks(facts, hosts), defaultdict(list)
    for host, seen in hosts.items():
        if host in stacks:
            places[f"stuck in {printable(stacks[host].place)}"].append(host)
        elif seen.stacks or any(each.started.t < _oldest(facts) for each in seen.running(math.inf)):
            places["frozen, or in native code that lets no Python thread run"].append(host)
    named = list(places.items())[:_MOST_PLACES]
    if [len(each) for _, each in named] == [len(hosts)]:
        return f", {named[0][0]}"
    return "".join(f"; {name_hosts(each)} {'are' if each[1:] else 'is'} {place}" for place, each in named)


def _oldest(facts: Facts) -> float:
    """The earliest time of a sample that still shows where its host is."""
    return facts.now - 2.5 * stacks_interval(facts.limits.stall, facts.limits.first_step)
