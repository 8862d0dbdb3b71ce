import json
import subprocess
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from components.core.errors import BadInputError
from components.core.redaction.redactor import Redactor, redact_for_display
from components.spec.load import load_spec
from pipelines.api.plan import check_run
from trainer.records import Failed, Step, decode, encode


@given(st.text("'\"\\/ é&+.*$ab1", min_size=8).filter(lambda text: text == text.strip()))
def test_a_secret_is_hidden_as_text_in_json_and_in_a_url(secret):
    line = f"<{secret}> <{json.dumps(secret)[1:-1]}> <{quote(secret, safe='')}>"

    assert Redactor([secret]).text(line) == "<[secret]> <[secret]> <[secret]>"


@pytest.mark.parametrize("secret", ['Tr0ub4dor\\&"3x', "it's-a\"Passw0rd", "it's-a-Passw0rd"])
def test_a_secret_is_hidden_as_python_and_a_shell_quote_it(secret):
    traced = subprocess.run(["bash", "-xc", ': "$0"', secret], capture_output=True, text=True, check=True).stderr
    lines = [traced, str({"key": secret}), repr(f'"{secret}"'), encode(Failed(message=str([secret])))]

    assert all("[secret]" in Redactor([secret]).text(line) for line in lines)


def test_each_line_of_a_key_file_is_hidden():
    assert Redactor(['{\n "key": "abcdef"\n}']).text('read { "key": "abcdef" }') == "read { [secret] }"


def test_a_secret_of_digits_leaves_the_figures_of_a_step_alone():
    step, redactor = Step(step=7, seconds=0.154321098, loss=54321098.5), Redactor(["54321098"])

    assert decode(redactor.text(encode(step))) == step
    assert redactor.text("The port is 54321098.") == "The port is [secret]."


def test_a_secret_that_would_show_in_logs_is_warned_of(monkeypatch):
    monkeypatch.setenv("PIN", "123456")
    monkeypatch.setenv("KEY", "k3y-with-m0re")

    findings = check_run(load_spec("hello", ["secrets.PIN=env:PIN", "secrets.KEY=env:KEY"]))

    assert [each.message.split()[2] for each in findings if each.subject == "secrets"] == ["PIN"]


def test_a_report_hides_what_an_older_result_kept_in_its_command():
    stored = {"workload": {"command": ["train", "--api-key", "0123456789abcdef"]}}

    assert redact_for_display(stored) == {"workload": {"command": ["train", "--api-key", "[secret]"]}}


def test_a_refusal_does_not_repeat_a_credential():
    with pytest.raises(BadInputError, match=r"env is .*HF_TOKEN=\[secret\].*expected a mapping"):
        load_spec("env: [HF_TOKEN=0123456789abcdef]")
