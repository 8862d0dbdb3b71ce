import math
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import trainer
from tests.trainer.small import small
from trainer.config import Config, Drill, Probing
from trainer.records import Heartbeat, Step, Summary, decode, encode

FORMAT_1 = '{"meshmark":1,"event":"step","n":9,"t":1.5,"step":2,"seconds":0.5,"loss":4.75,"own_seconds":0.25}'


def test_a_record_of_format_1_is_read_and_written():
    step = Step(n=9, t=1.5, step=2, seconds=0.5, loss=4.75, own_seconds=0.25)
    assert (decode(FORMAT_1), encode(step)) == (step, FORMAT_1)


def test_a_record_survives_other_output_on_its_line_and_new_fields():
    assert decode(f"[Gloo] Rank 0{FORMAT_1[:-1]}" + ',"later":1} is connected') == decode(FORMAT_1)


def test_numbers_that_are_not_finite_survive():
    assert math.isnan(decode(encode(Step(step=1, seconds=1, loss=math.nan))).loss)
    assert decode(encode(Summary(metrics={"final_loss": math.inf}))).metrics == {"final_loss": math.inf}


@given(st.integers(0, len(FORMAT_1) - 1))
def test_a_cut_record_is_no_record(length):
    assert decode(FORMAT_1[:length]) is None


def test_a_heartbeat_keeps_its_phase():
    assert decode(encode(Heartbeat(step=3, phase="input"))).phase == "input"


@pytest.mark.parametrize("data", [("synthetic",), ('a "b" $(c)\n', "gs://d/é*")])
def test_a_config_survives_its_variable(data):
    drills = (Drill(kind="slow", host=1, step=2, delay_s=0.5),)
    config = Config(training=small(data=data, drills=drills), probing=Probing(message_bytes=(4, 8), seconds=1))
    assert Config.from_json(config.to_json()) == config


def test_hello_loads_no_training_library_and_the_loop_no_orbax():
    program = (
        "import sys, trainer.__main__, trainer.data.corpus; assert 'jax' not in sys.modules\n"
        "import trainer.gang, trainer.hello; assert 'optax' not in sys.modules\n"
        "import trainer.llm.loop; assert 'orbax' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True, cwd=Path(trainer.__file__).parents[1])
