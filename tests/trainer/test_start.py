import contextlib
import signal
import socket
import time
from unittest import mock

import pytest

from tests.trainer.hosts import Host, free_address, gang, run_gang
from trainer.config import VARIABLE, Config
from trainer.gang import _await_coordinator
from trainer.records import Failed, Heartbeat, Joined, Started, Summary


def test_hello_waits_for_a_late_host_0_and_ignores_a_proxy():
    config, address = Config(devices_per_host=2, stall_s=1), free_address()
    with socket.create_server(("127.0.0.1", 0)) as silent_proxy:
        proxy = f"http://127.0.0.1:{silent_proxy.getsockname()[1]}"
        env = {"http_proxy": proxy, "https_proxy": proxy, "grpc_proxy": proxy, "no_proxy": ""}
        began = time.time()
        with contextlib.closing(Host(config, 1, 2, address, env)) as early:
            early.wait_for('"phase":"joining"')
            with contextlib.closing(Host(config, 0, 2, address, env)) as late:
                assert (late.wait(), early.wait()) == (0, 0), late.text + early.text

    for host in (early, late):
        records = host.records()
        assert [record.n for record in records] == list(range(len(records)))
        assert isinstance(records[0], Started)
        assert began - 1 < records[0].process_started_at < records[0].t
        assert isinstance(records[-1], Summary)
        assert records[-1].metrics == {"psum": 4}
        assert host.records(Joined)[0].environment["backend"] == "cpu"
        assert f"Coordinator: {address}" in host.text


def test_a_name_that_does_not_resolve_yet_is_looked_up_again(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as coordinator:
        port = coordinator.getsockname()[1]
        unknown = socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        known = socket.getaddrinfo("127.0.0.1", port, type=socket.SOCK_STREAM)
        monkeypatch.setattr(socket, "getaddrinfo", mock.Mock(side_effect=[unknown, unknown, known]))

        assert _await_coordinator("host-0", port, listening=True, timeout_s=60, reporter=mock.Mock()) == "127.0.0.1"


def test_sigterm_ends_a_host_that_is_blocked_waiting_for_the_others():
    address = free_address()
    with contextlib.closing(Host(Config(stall_s=1), 0, 2, address)) as host:
        name, port = address.split(":")
        while socket.socket().connect_ex((name, int(port))):
            assert host.process.poll() is None, host.text
            time.sleep(0.05)
        host.process.terminate()
        assert host.wait() == 128 + signal.SIGTERM
    assert host.records(Heartbeat)
    assert not host.records(Summary)


def test_a_host_gives_up_on_host_0_at_the_start_limit():
    with contextlib.closing(Host(Config(start_s=0.1), 1, 2)) as host:
        assert host.wait() == 1
    assert "Host 0 did not answer" in host.records(Failed)[0].message
    assert "_await_coordinator (" in host.text  # Its stacks.


@pytest.mark.parametrize("seconds_left", [-1, 1])
def test_a_host_ends_at_its_expiry(seconds_left):
    with contextlib.closing(Host(Config(), 1, 2, env={"MESHMARK_EXPIRES_AT": str(time.time() + seconds_left)})) as host:
        assert host.wait() == 124
    assert "expiry" in host.records(Failed)[0].message


def test_a_missing_gpu_fails_before_joining():
    (host,) = run_gang(Config(platform="gpu"), exit_code=1)
    assert "asks for 1 GPU" in host.records(Failed)[0].message
    assert not host.records(Joined)
    assert "Traceback" not in host.text


def test_a_config_of_another_release_says_to_rebuild_the_image():
    with gang(Config(), env={VARIABLE: '{"format": 1, "new_key": 1}'}) as (host,):
        assert host.wait() == 1
    assert "rebuild" in host.records(Failed)[0].message
