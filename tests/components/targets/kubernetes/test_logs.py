from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from components.core.clients.kubernetes.api import Api, Endpoint
from components.core.logs import MAX_LINE_BYTES, LogUnreadableError
from components.targets.kubernetes import logs
from components.targets.kubernetes.final_output import follow_during
from components.targets.kubernetes.logs import PodCursor, lines_after, read_pod_log, split_lines
from tests.standins.server import Response, StandIn

START = PodCursor("pod", "2026-01-01T00:00:00Z")


def stamped(milliseconds, text):
    return f"{datetime.fromtimestamp(1.8e9 + milliseconds / 1000, UTC):%Y-%m-%dT%H:%M:%S.%f}000Z {text}".encode()


def pod(name="pod", created=START.created):
    metadata = {"name": name, "namespace": "n", "creationTimestamp": created}
    return {"metadata": metadata, "status": {"containerStatuses": [{"name": "host", "state": {"running": {}}}]}}


class Kubelet(StandIn):
    def __init__(self, *answers):
        super().__init__()
        self.answers = list(answers)

    def answer(self, request):
        return self.answers.pop(0) if len(self.answers) > 1 else self.answers[0]

    def read(self, cursor, of=None):
        api = Api(lambda: Endpoint(url=self.url, origin="test", authorization=lambda: None))
        lines, cursor = read_pod_log(api, of or pod(), cursor)
        return [line.text for line in lines], cursor


@given(st.lists(st.tuples(st.integers(-2, 3), st.booleans()), max_size=30))
def test_each_line_comes_once_whatever_its_time_and_whenever_it_is_read(writes):
    log, read, position, clock = [], [], START, 0
    for number, (step, then_read) in enumerate([*writes, (1, True)]):
        clock += step
        log.append(stamped(clock, number))
        if then_read:
            lines, position = lines_after(position, log)
            read += [int(line.text) for line in lines]
    assert read == list(range(len(log)))


def test_after_a_rotation_times_decide():
    _, position = lines_after(START, [stamped(1, "a"), stamped(5, "b")])
    assert [line.text for line in lines_after(position, [stamped(9, "d")])[0]] == ["d"]


def test_a_long_log_comes_in_batches(monkeypatch):
    monkeypatch.setattr(logs, "_BATCH_BYTES", 100)
    log, batches, position = [stamped(number // 7, number) for number in range(20)], [], START
    while (read := lines_after(position, log))[0]:
        batches.append([int(line.text) for line in read[0]])
        position = read[1]
    assert len(batches) > 3
    assert [number for batch in batches for number in batch] == list(range(20))


def test_odd_lines():
    chunks = [stamped(0, "x" * 50_000), b"x" * 100_000, b"\n", stamped(1, "bad "), b"\xff\r\nunable to retrieve\n"]
    chunks += [b"2027-01-15T09:00:00.5+01:00 zoned\n", stamped(2, "half")]
    lines, _ = lines_after(START, split_lines(chunks, complete=False))
    assert [line.text for line in lines] == ["x" * MAX_LINE_BYTES, "bad \ufffd", "zoned"]
    assert lines[2].time == 1.8e9 + 0.5


def test_a_dropped_stream_resumes_without_repeating(monkeypatch):
    monkeypatch.setattr(logs, "_TIMEOUT_S", 60)
    log = b"".join(stamped(number * 700, number) + b"\n" for number in range(5))
    dropped = Response(body=log[:-20], headers={"Content-Length": str(len(log))})
    with Kubelet(Response(body=log[:80]), dropped, Response(503), Response(body=log)) as kubelet:
        first, cursor = kubelet.read("")
        rest, cursor = kubelet.read(cursor)
        assert (first, rest) == (["0", "1"], ["2", "3", "4"])
        assert kubelet.read(cursor) == ([], cursor)
        assert dict(kubelet.requests[-1].query)["sinceTime"] == "2027-01-15T08:00:02Z"


@pytest.mark.parametrize("status", [429, 500])
def test_a_log_that_is_out_of_reach_is_not_taken_for_silence(status, monkeypatch):
    monkeypatch.setattr(logs, "_TIMEOUT_S", 0.001)
    with Kubelet(Response(status)) as kubelet, pytest.raises(LogUnreadableError, match="pod pod"):
        kubelet.read("")


@pytest.mark.parametrize("status", [400, 404])
def test_a_log_that_is_gone_or_not_begun_has_no_lines(status):
    with Kubelet(Response(status)) as kubelet:
        assert kubelet.read("") == ([], "")


def test_a_cursor_moves_on_to_a_newer_pod_but_never_back():
    with Kubelet(Response(body=stamped(0, "line") + b"\n")) as kubelet:
        _, old = kubelet.read("")
        text, new = kubelet.read(old, pod("successor", "2026-01-01T00:05:00Z"))
        assert text == ["line"]
        assert kubelet.read(new) == ([], new)


def test_the_lines_of_a_pod_that_is_being_deleted_follow_on_from_those_read():
    before, last = stamped(0, "step 1") + b"\n", stamped(5, "stuck")
    with Kubelet(Response(body=before), Response(body=before + last), Response(404)) as kubelet:
        _, cursor = kubelet.read("")
        api = Api(lambda: Endpoint(url=kubelet.url, origin="test", authorization=lambda: None))
        asked_before_deletion = []
        kept = follow_during(api, {0: pod()}, lambda: asked_before_deletion.append(dict(kubelet.requests[-1].query)))
        lines, cursor = read_pod_log(api, pod(), cursor, kept[0])

        assert (asked_before_deletion[0]["follow"], [line.text for line in lines]) == ("true", ["stuck"])
        assert read_pod_log(api, pod(), cursor, kept[0]) == ([], cursor)
        assert follow_during(api, {0: pod()}, lambda: None) == {0: []}
