import signal
import time

from components.targets.ray.host import Host
from tests.components.targets.ray.shapes import orders


def polled(host, is_enough):
    while not is_enough(*(seen := host.poll(0))):
        time.sleep(0.02)
    return [line.split(b" ", 1)[1] for line in seen[0]]


def test_a_bar_gives_a_line_for_each_drawing_and_a_long_line_is_cut():
    script = r"trap 'printf stuck; exit' TERM; printf '0123456789\r\n\r1/9\r2/9\r'; while :; do sleep 0.05; done 2>&-"
    host = Host()
    host.start(orders(["sh", "-c", script], longest_line=8), {})
    try:
        assert polled(host, lambda lines, _: len(lines) >= 4) == [b"01234567\n", b"\n", b"1/9\n", b"2/9\n"]
    finally:
        host.send_signal(signal.SIGTERM)

    assert polled(host, lambda _, status: status["state"] == "ended")[-1] == b"stuck\n"
