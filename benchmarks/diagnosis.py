"""Whether `meshmark diagnose` names the faults that `tc` puts between eight real hosts, and those of a simulated 1,024.

Words on the command line choose among `simulated`, `faults`, `healthy` and `smallest`.
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks._command import meshmark
from benchmarks._fleet import Fault, Fleet, random_fault
from benchmarks._namespaces import Network, network
from trainer.diagnosis.rounds import Layout

_HOSTS, _KINDS = 8, ("link", "link", "link", "out", "in", "both")

Diagnose = Callable[[Sequence[Fault]], list[Fault]]


def _for_real(net: Network, folder: str, faults: Sequence[Fault]) -> list[Fault]:
    net.shape(faults)
    began = time.monotonic()
    result = meshmark("diagnose", "hello", *net.overrides, cwd=folder, must_pass=False)
    assert "suspects" in result, result
    assert all(each["node"] == f"node-{each['host']}" for each in result["suspects"])
    found = [
        Fault(e["direction"] if e["kind"] == "link" and e["to"] is None else e["kind"], e["host"], e["to"], e["loss"])
        for e in result["suspects"]
    ]
    print(
        f"  {time.monotonic() - began:.0f} s: put in {[*map(tuple, faults)]}, named {[*map(tuple, found)]}", flush=True
    )
    return found


def _score(title: str, diagnose: Diagnose, gangs: Sequence[Sequence[Fault]], target: float) -> bool:
    """An innocent is a suspect that shares no host with a fault."""
    right = innocent = 0
    for faults in gangs:
        found, guilty = diagnose(faults), {host for each in faults for host in (each.host, each.to)}
        right += sum(each[:3] in [one[:3] for one in found] for each in faults)
        innocent += sum(each.host not in guilty and (each.to is None or each.to not in guilty) for each in found)
    count = sum(map(len, gangs))
    print(f"{title}: {right} of {count} right, and {innocent} innocents. Target: {target:.0%}, and none.", flush=True)
    return right >= target * count and not innocent


def _two_faults(chance: np.random.Generator) -> list[Fault]:
    while True:
        first, second = (random_fault(chance, _HOSTS, _KINDS) for _ in range(2))
        if {first.host, first.to}.isdisjoint({second.host, second.to} - {None}):
            return [first, second]


def _simulated(chance: np.random.Generator) -> bool:
    layout = Layout(np.arange(1024), np.arange(1024) // 256)
    gangs = [[random_fault(chance, 1024, (*_KINDS, "compute"))] for _ in range(200)]
    return _score("1,024 simulated hosts", lambda faults: Fleet(layout, faults, chance).diagnose(), gangs, 0.99)


def _faults(diagnose: Diagnose, chance: np.random.Generator) -> bool:
    gangs = [*([random_fault(chance, _HOSTS, _KINDS)] for _ in range(20)), *(_two_faults(chance) for _ in range(10))]
    return _score("Eight real hosts", diagnose, gangs, 0.97)


def _healthy(diagnose: Diagnose, _: object) -> bool:
    suspects = sum(len(diagnose(())) for _ in range(40))
    print(f"Suspects in forty healthy gangs: {suspects}. Target: at most 1.")
    return suspects <= 1


def _smallest(diagnose: Diagnose, chance: np.random.Generator) -> bool:
    smallest = 1.0
    for loss in (0.07, 0.06, 0.05, 0.04):
        faults = [random_fault(chance, _HOSTS, [kind], loss) for kind in ("link", "out")]
        if not all([one[:3] for one in diagnose([each])] == [each[:3]] for each in faults):
            break
        smallest = loss
    print(f"The smallest loss that is found, in a link and in a node: {smallest:.0%}. Aim: 7%.")
    return smallest <= 0.07


def main(words: Sequence[str]) -> int:
    chance = np.random.default_rng()
    met = [_simulated(chance)] if not words or "simulated" in words else []
    parts = {"faults": _faults, "healthy": _healthy, "smallest": _smallest}
    if chosen := [part for name, part in parts.items() if not words or name in words]:
        if os.geteuid():
            print("Network namespaces need root, so the targets for real hosts are not met.")
            return 1
        with tempfile.TemporaryDirectory() as folder, network(_HOSTS, Path(folder)) as net:
            met += [part(partial(_for_real, net, folder), chance) for part in chosen]
    return not all(met)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
