import pytest

from components.core.errors import MeshmarkError, UnavailableError
from components.targets.base import FailureReason, GangState, HostState
from tests.cluster.objects import eventually, read_on, when_all
from tests.components.targets.gangs import gang_of
from tests.standins.batch import ON_BATCH

EXHAUSTED = "Batch Error: code - CODE_GCE_ZONE_RESOURCE_POOL_EXHAUSTED, description - no T4 in the zone"
NO_QUOTA = "Quota 'GPUS_PER_GPU_FAMILY' exceeded.  Limit: 0.0 in region us-central1."


def assert_ends_the_run_unavailable(target, gang, words):
    with pytest.raises(MeshmarkError, match=words) as raised:
        target.observe(gang)
    assert raised.value.outcome == "unavailable"
    assert not isinstance(raised.value, UnavailableError)  # Supervision would try again until limits.stall.


@pytest.fixture
def launch(batch):
    """A job whose course the test decides. `ranks` lists, for each of the first tasks, the host that it became."""

    def start(*overrides, ranks=None):
        batch.on_create = lambda name: None
        reopen, gang = gang_of("batch-t4-torch", *ON_BATCH, "hardware.hosts=2", *overrides)
        (target := reopen()).start(gang)
        if ranks is not None:
            batch.assign(gang.name)
            for task, host in enumerate(ranks):
                batch.logging.write(batch.jobs[gang.name], task, f"meshmark-host {host} vm-{host}")
        return target, gang

    return start


@pytest.mark.parametrize(
    ("code", "failure", "exit_code", "words"),
    [
        (50001, FailureReason.PREEMPTED, None, "spot VM"),
        (50002, FailureReason.LOST, None, "stopped reporting"),
        (50003, FailureReason.LOST, None, "rebooted"),
        (50005, FailureReason.LOST, None, "deadline"),
        (137, None, 137, ""),
    ],
)
def test_a_tasks_exit_code_goes_to_the_host_that_it_ran(batch, launch, code, failure, exit_code, words):
    target, gang = launch(ranks=[1, 0])
    batch.end_task(gang.name, 0, code)
    batch.move(gang.name, "FAILED")

    peer, host = when_all(HostState.ENDED, target, gang).hosts

    assert (host.failure, host.exit_code, host.where) == (failure, exit_code, "task 0 on vm-1")
    assert words in host.detail
    assert peer.failure is FailureReason.STOPPED


@pytest.mark.parametrize(
    ("source", "line", "words"),
    [
        ("agent", "failed to install GPU driver: exit status 1", "the GPU driver did not install"),
        ("agent", "E: Unable to install docker-ce: conflicting packages", "Docker did not install"),
        ("task", "docker: Error response from daemon: manifest unknown", "the image cannot be pulled"),
        ("task", "failed to register layer: write /usr/lib/nvidia: no space left on device", "Raise target.disk_gb"),
        ("task", "something new", "Batch says: something new"),
    ],
)
def test_a_task_that_fails_before_its_program_gets_a_plain_reason(batch, launch, source, line, words):
    target, gang = launch(ranks=[1])
    batch.logging.write(batch.jobs[gang.name], 1, line, source=source, severity="ERROR")
    batch.end_task(gang.name, 1, 125)

    failed, other = eventually(lambda: target.observe(gang).hosts, lambda hosts: hosts[0].failure)

    assert (failed.failure, other.state) == (FailureReason.CANNOT_START, HostState.RUNNING)
    assert words in failed.detail
    assert line in failed.detail


def test_a_host_is_starting_until_its_container_speaks(launch):
    target, gang = launch(ranks=[1])
    assert [host.state for host in target.observe(gang).hosts] == [HostState.STARTING, HostState.RUNNING]


def test_a_list_that_lacks_a_location_is_an_outage_and_says_nothing_of_the_hosts(batch, launch):
    target, gang = launch(ranks=[0, 1])
    batch.unreachable = ["us-central1"]
    with pytest.raises(UnavailableError, match="cannot reach us-central1"):
        target.observe(gang)


def test_a_stock_out_is_waited_for_and_says_nothing_about_the_code(batch, launch):
    target, gang = launch()
    batch.move(gang.name, "SCHEDULED", EXHAUSTED)
    status = target.observe(gang)
    assert (status.state, status.hosts[0].state, status.hosts[0].detail) == (GangState.ADMITTED, "pending", EXHAUSTED)

    batch.move(gang.name, "FAILED")
    assert_ends_the_run_unavailable(target, gang, "no T4 in the zone")


def test_a_stock_out_after_some_vms_came_says_nothing_about_the_code_either(batch, launch):
    target, gang = launch(ranks=[])
    batch.move(gang.name, "FAILED", EXHAUSTED)
    assert_ends_the_run_unavailable(target, gang, "no T4 in the zone")


@pytest.mark.parametrize("event", [EXHAUSTED, NO_QUOTA], ids=["stock-out", "quota"])
def test_a_shortage_that_passed_is_not_blamed_for_a_crash(batch, launch, event):
    target, gang = launch(ranks=[0, 1])
    batch.move(gang.name, "RUNNING", event)
    batch.end_task(gang.name, 0, 1)
    batch.move(gang.name, "FAILED")
    assert when_all(HostState.ENDED, target, gang).hosts[0].exit_code == 1


def test_a_quota_of_0_that_only_batch_can_see_is_not_waited_for(batch, launch):
    target, gang = launch()
    batch.move(gang.name, "SCHEDULED", "Quota 'GPUS_PER_GPU_FAMILY' exceeded.  Limit: 8.0 in region us-central1.")
    assert target.observe(gang).hosts[0].state is HostState.PENDING

    batch.move(gang.name, "SCHEDULED", NO_QUOTA)
    assert_ends_the_run_unavailable(target, gang, "GPUS_PER_GPU_FAMILY")


def test_waiting_for_flex_start_is_queueing(batch, launch):
    target, gang = launch("hardware.capacity=flex-start")
    queued = target.observe(gang)
    batch.assign(gang.name)
    admitted = target.observe(gang)
    assert (queued.state, admitted.state) == (GangState.QUEUED, GangState.ADMITTED)
    assert admitted.since > queued.since


def test_a_job_that_someone_cancels_has_lost_its_hosts(batch, launch):
    target, gang = launch(ranks=[0, 1])
    batch.move(gang.name, "CANCELLED")
    assert {host.failure for host in when_all(HostState.ENDED, target, gang).hosts} == {FailureReason.LOST}


def test_a_host_ends_only_when_its_last_line_can_be_read(batch, launch):
    target, gang = launch("target.log_delay=1s", ranks=[0, 1])
    target.observe(gang)
    assert read_on(target, gang, 0)[0] == []
    batch.logging.write(batch.jobs[gang.name], 0, '{"step": 3, "step_time_s": 1.5}')
    batch.end_task(gang.name, 0, 0)

    eventually(lambda: target.observe(gang).hosts[0].state is HostState.ENDED)

    assert read_on(target, gang, 0)[0] == ['{"step":3,"step_time_s":1.5}']


@pytest.mark.parametrize("by_hand", [False, True])
def test_once_another_step_has_deleted_the_job_a_step_reads_only_its_own_hosts(batch, launch, by_hand):
    target, gang = launch("target.log_reads_per_minute=60000", ranks=[0, 1])
    for task in range(2):
        batch.logging.write(batch.jobs[gang.name], task, "last")
    target.observe(gang)
    batch.move(gang.name, "DELETION_IN_PROGRESS")
    if by_hand:  # Then no step has ended the attempt, and the next look finds the job gone.
        assert target.observe(gang).state is GangState.ABSENT

    own = eventually(lambda: read_on(target, gang, 1)[0])
    calls = len(batch.logging.calls)
    other = read_on(target, gang, 0)[0]

    assert (own, other, len(batch.logging.calls) > calls) == (["last"], ["last"] if by_hand else [], by_hand)
