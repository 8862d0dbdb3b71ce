import pytest

from components.core.logs import LogLine
from components.core.redaction.redactor import Redactor
from components.run.log_follower import LogRedactor
from components.spec.load import load_spec
from trainer.records import Failed, Heartbeat, Step, Summary, encode

JSON = ("workload.kind=command", "workload.command=x", "workload.parser=json")


def hidden(secrets, lines, *overrides):
    redactor = LogRedactor(Redactor(secrets), load_spec("hello", overrides))
    return [each.text for line in lines for each in redactor.hide([LogLine(0, line)])]


@pytest.mark.parametrize("secret", ["meshmark", "step_time_s", "heartbeat", "checkpoint", "10000000", "0.123456"])
def test_a_secret_that_is_part_of_a_step_stays_only_there(secret):
    records = [
        Step(step=10_000_000, seconds=0.123456),
        Heartbeat(step=7, phase="checkpoint"),
        Summary(metrics={"step_time_s": 0.25}),
    ]
    own = '{"step": 10000000, "step_time_s": 0.123456}'

    assert hidden([secret], map(encode, records)) == list(map(encode, records))
    assert hidden([secret], [own, f"log in with {secret}"], *JSON) == [own, "log in with [secret]"]
    assert hidden([secret], [encode(Failed(message=f"<{secret}>"))]) == [encode(Failed(message="<[secret]>"))]


def test_a_number_beside_a_step_is_hidden_and_the_line_stays_json():
    assert hidden(["839201746512"], ['{"step": 1, "pin": 839201746512}'], *JSON) == ['{"step": 1, "pin": "[secret]"}']


@pytest.mark.parametrize(
    "token", ["hf_" + "a1" * 17, "ghp_" + "a1" * 18, "sk-" + "a1" * 24, "eyJhbGciOiJIUzI1.eyJzdWIiOiIx.c2lnbg"]
)
def test_a_token_of_a_known_shape_is_hidden_wherever_it_came_from(token):
    assert hidden([], [f"HTTP 401 for '{token}'"]) == ["HTTP 401 for '[secret]'"]


def test_the_lines_of_a_private_key_are_hidden_and_no_others():
    begin, end, digest = "-----BEGIN PRIVATE KEY-----", "-----END PRIVATE KEY-----", "ab12" * 16

    assert hidden([], [begin, "aB3/" * 16, "aB3/Zg==", end, digest]) == [begin, "[secret]", "[secret]", end, digest]
