import pytest
from hypothesis import given
from hypothesis import strategies as st

from components.campaigns.suites.order import Most, Needs, longest_s, next_to_start
from components.spec.load import load_spec

JOB, BATCH = "target.kind=job", "target.kind=batch cloud.project=my-project"
H100 = "target.kind=jobset hardware.accelerator=h100-80gb-8 hardware.devices_per_host=8"
RAY = "target.kind=ray target.address=http://"


def spec_of(words):
    return load_spec("hello", words.split())


@pytest.mark.parametrize(
    ("one", "other", "conflict"),
    [
        ("", "", True),
        ("", BATCH, True),
        (BATCH, BATCH, False),
        (JOB, BATCH, False),
        (JOB, f"{JOB} target.namespace=other target.queue=q", True),
        (f"{JOB} target.queue=q", f"{JOB} target.queue=q", True),  # Pods on CPUs share nodes, whatever admits them.
        (f"{JOB} target.cluster=a", f"{JOB} target.cluster=b", False),
        (f"{JOB} target.cluster=a", f"{JOB} target.cluster=projects/p/locations/l/clusters/a", True),
        (f"{JOB} target.cluster=a", JOB, True),
        (f"{JOB} target.node_pool=a", f"{JOB} target.node_pool=b", False),
        (f"{JOB} target.node_selector.rack=a", f"{JOB} target.node_selector.rack=b", False),
        (f"{JOB} target.node_selector.rack=a", f"{JOB} target.node_selector.row=b", True),
        (H100, JOB, False),
        (H100, H100, True),  # Each could take half of the machines, and wait for the rest.
        (f"{H100} target.queue=q", f"{H100} target.queue=q", False),
        (f"{H100} target.queue=q hardware.devices_per_host=4", f"{H100} target.queue=q", True),
        (f"{RAY}a", f"{RAY}a", True),
        (f"{RAY}a", f"{RAY}b", False),
        (*[f"{BATCH} workload.kind=llm workload.checkpoint_dir=gs://b/c"] * 2, True),
    ],
)
def test_which_benchmarks_take_turns(one, other, conflict):
    one, other = (Needs.of(spec_of(each)) for each in (one, other))

    assert (one.conflicts_with(other), other.conflicts_with(one)) == (conflict, conflict)


KINDS = [
    spec_of(f"{words} limits.total={hours}h")
    for words in ("", BATCH, JOB, f"{JOB} target.node_pool=a", f"{JOB} target.node_pool=b", H100)
    for hours in (1, 20)
]


@given(st.lists(st.sampled_from(KINDS), min_size=1, max_size=12), st.integers(1, 5))
def test_all_run_none_beside_a_conflicting_one_and_within_the_longest_time(specs, parallel):
    needs, waiting, ends, now = [Needs.of(each) for each in specs], list(range(len(specs))), {}, 0.0
    while waiting or ends:
        while (place := next_to_start(needs, waiting, list(ends), parallel)) is not None:
            assert len(ends) < parallel
            assert not any(needs[place].conflicts_with(needs[each]) for each in ends)
            waiting.remove(place)
            ends[place] = now + longest_s([specs[place]], 1)
        now = ends.pop(min(ends, key=ends.get))

    assert now <= longest_s(specs, parallel) + 1e-6 <= longest_s(specs, 1) + 1e-5


def test_benchmarks_on_machines_of_their_own_share_out_the_places():
    assert longest_s([spec_of(f"{BATCH} limits.total=7h55m")] * 9, 4) == (10 + 80 / 4) * 3600


def test_the_most_counts_every_host_until_its_limit_and_every_confirming_trial():
    priced = "hardware.hosts=4 limits.total=30m hardware.price_per_host_hour=10"
    confirmed = f"{priced} gate.confirm=true gate.confirm_max_trials=10"

    parts = [
        Most.of_benchmark(spec_of(each)) for each in (priced, confirmed, f"{confirmed} gate.confirm_max_cost=50", "")
    ]

    assert [(each.host_hours, each.cost) for each in parts] == [(2, 20), (22, 220), (7, 70), (12, None)]
    assert Most.total(parts) == Most(host_hours=43, cost=310)
