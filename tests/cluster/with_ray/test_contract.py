"""What supervision relies on, asked of all five targets. `local` and `batch` need no cluster."""

import json
import time

import pytest

from components.core.logs import MAX_LINE_BYTES
from components.run.readiness import obstacles
from components.targets.base import FailureReason, GangState, HostState
from tests.cluster.jobset_controller import create_children
from tests.cluster.objects import eventually, install_crds, read_on, when_all
from tests.components.targets.gangs import gang_of
from tests.standins.batch import ON_BATCH, PROJECT, batch_cloud

AWKWARD = [
    "$$",
    "$(HOME)",
    "${HOME}",
    "$HOME",
    "python3",
    "{{$}}",
    "a'b\"c",
    "two\nlines\n",
    "",
    " ",
    "é `id` \\",
    "--",
]
SECRET = "s3cret $$ ${HOME} '\"\n"
WAIT = "while :; do sleep 0.2; done"
KINDS = ["local", "batch", *(pytest.param(kind, marks=pytest.mark.cluster) for kind in ("job", "jobset", "ray"))]


class Platform:
    def __init__(self, overrides, after_start=lambda: None):
        self._overrides, self._after_start = overrides, after_start
        self.started = []

    def prepare(self, script, *args, hosts=2, env=None, **options):
        workload = {"kind": "command", "command": ["sh", "-c", script, "sh", *args]}
        document = {"hardware": {"hosts": hosts}, "workload": workload, "env": env or {}}
        return gang_of(json.dumps(document), *self._overrides, **options)

    def launch(self, *words, **options):
        reopen, gang = self.prepare(*words, **options)
        self.started.append((target := reopen(), gang))
        target.start(gang)
        self._after_start()
        return target, gang, reopen


@pytest.fixture(params=KINDS)
def platform(request, monkeypatch):
    kind, fixture = request.param, request.getfixturevalue
    monkeypatch.setenv("OUTSIDE", SECRET)
    secret = "secrets.HIDDEN=env:OUTSIDE"
    if kind == "local":
        monkeypatch.setenv("TMPDIR", str(fixture("tmp_path")))  # Apart from other tests' gangs.
        made = Platform([secret])
    elif kind == "batch":
        fixture("batch").secrets[f"projects/{PROJECT}/secrets/hidden/versions/latest"] = SECRET
        made = Platform([*ON_BATCH, "secrets.HIDDEN=gsm:hidden"])
    elif kind == "ray":
        made = Platform([*fixture("ray_cluster").overrides, secret])
    else:
        namespace = fixture("namespace")
        words = [
            f"target.kind={kind}",
            f"target.namespace={namespace}",
            f"image.ref={fixture('busybox_image')}",
            secret,
        ]
        if kind == "jobset":
            install_crds()
        made = Platform(words, lambda: kind == "jobset" and create_children(namespace))
    yield made
    for target, gang in made.started:
        target.stop(gang)


@pytest.fixture
def batch(monkeypatch):
    with batch_cloud(monkeypatch) as batch:
        yield batch


def whole_log(target, gang, host):
    return read_on(target, gang, host)[0]


def when_it_says(word, target, gang, host):
    return eventually(lambda: (target.observe(gang), read_on(target, gang, host))[1], lambda seen: word in seen[0])


def test_a_gang_that_was_never_started_is_ready_absent_silent_and_can_be_stopped(platform):
    reopen, gang = platform.prepare("true")
    target = reopen()
    assert obstacles(target.check(gang)) == []
    assert target.manifests(gang) == reopen().manifests(gang)
    assert "s3cret" not in json.dumps(target.manifests(gang))
    assert target.observe(gang).state is GangState.ABSENT
    assert target.read_log(gang, 0, "") == ([], "")
    target.stop(gang)


def test_each_host_gets_its_rank_and_the_users_text_byte_for_byte_and_keeps_its_own_log(platform):
    env = {f"V{index}": text for index, text in enumerate(AWKWARD)}
    names = [*env, "HIDDEN", "MESHMARK_RUN_ID", "JAX_NUM_PROCESSES", "JAX_PROCESS_ID", "JAX_COORDINATOR_ADDRESS"]
    words = " ".join(f'"${name}"' for name in names)
    script = f"""
        for each in "$@" {words}; do printf %s "$each" | od -An -v -tx1 | tr -d " \\n"; echo; done
        printf 'bad \\377 byte\\n'; head -c {2 * MAX_LINE_BYTES} /dev/zero | tr '\\0' x; echo
        seq 3000; printf unfinished
    """
    target, gang, reopen = platform.launch(script, *AWKWARD, env=env)

    status = when_all(HostState.ENDED, target, gang)

    assert [(host.exit_code, host.failure) for host in status.hosts] == [(0, None)] * 2
    assert all(host.where and status.since - 2 <= host.started_at <= host.ended_at + 1 for host in status.hosts)
    coordinators, count = set(), len(AWKWARD) + len(names)
    for host in range(2):
        log = whole_log(reopen(), gang, host)
        *received, coordinator = (bytes.fromhex(line).decode() for line in log[:count])
        assert received == [*AWKWARD * 2, SECRET, gang.run_id, "2", str(host)]
        assert log[count:] == ["bad \ufffd byte", "x" * MAX_LINE_BYTES, *map(str, range(1, 3001)), "unfinished"]
        coordinators.add(coordinator)
    assert [each.rpartition(":")[2].isdecimal() for each in coordinators] == [True]


def test_a_running_gang_is_adopted_read_on_from_any_process_and_stopped_for_good(platform):
    target, gang, reopen = platform.launch('n=0; while :; do n=$((n + 1)); echo "$n" >&2; sleep 0.05; done')
    first, cursor = when_it_says("3", target, gang, 1)
    running = when_all(HostState.RUNNING, target, gang)

    reopen().start(gang)

    rest, _ = eventually(lambda: reopen().read_log(gang, 1, cursor), lambda seen: seen[0])
    numbers = [*first, *(line.text for line in rest)]
    assert numbers == [str(number + 1) for number in range(len(numbers))]
    assert running.since - 2 <= rest[0].time <= time.time()
    again = reopen().observe(gang)
    assert (again.since, again.hosts) == (running.since, running.hosts)
    assert reopen().remove_expired(time.time()) == []

    assert reopen().remove_expired(gang.expires_at + 1) == [gang.name]
    reopen().stop(gang)
    assert target.observe(gang).state is GangState.ABSENT


def test_the_host_that_failed_keeps_its_exit_code_and_last_words(platform):
    target, gang, _ = platform.launch(
        f'if [ "$JAX_PROCESS_ID" = 1 ]; then sleep 1; echo last words; exit 7; fi; {WAIT}'
    )

    status = eventually(lambda: target.observe(gang), lambda seen: seen.hosts and seen.hosts[1].exit_code)

    assert (status.hosts[1].state, status.hosts[1].exit_code, status.hosts[1].failure) == (HostState.ENDED, 7, None)
    assert status.hosts[0].state is not HostState.ENDED or status.hosts[0].failure is FailureReason.STOPPED
    assert whole_log(target, gang, 1) == ["last words"]


def test_a_gang_ends_at_its_expiry_with_nothing_watching_it(platform):
    target, gang, _ = platform.launch(WAIT, hosts=1, lasts_s=6)
    time.sleep(max(0, gang.expires_at - time.time()))

    (host,) = when_all(HostState.ENDED, target, gang).hosts

    assert host.exit_code or host.failure
    assert host.ended_at >= gang.expires_at - 2
