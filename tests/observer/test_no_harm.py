import json
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from components.targets.on_host.lines import Lines
from components.workloads.observer import keeping_observer
from tests.observer.running import IMPATIENT, PYTHON, log, program, records, run
from trainer.observer.host import MARK, Channel

_STATE = """
import os, signal, sys
heavy = {"jax", "numpy", "threading", "typing", "inspect"} & sys.modules.keys()
threads = len(os.listdir("/proc/self/task"))
print([sorted(heavy), threads, sys.path, [str(signal.getsignal(each)) for each in (signal.SIGTERM, signal.SIGUSR1)]])
"""


def write(path, text):
    Path(path).parent.mkdir(exist_ok=True, parents=True)
    Path(path).write_text(textwrap.dedent(text))


def test_a_program_without_jax_finds_everything_as_it_would_and_its_packages_are_recorded():
    result = run([PYTHON, "-c", _STATE], parser="none")

    assert log() == subprocess.check_output([PYTHON, "-c", _STATE], text=True).splitlines()
    assert (result["environment"]["observed"], "numpy" in result["environment"]["packages"]) == (False, True)


def test_importing_jax_starts_no_backend_and_shows_no_thread():
    check = (
        "import jax, threading, time; time.sleep(1.5); print(jax._src.xla_bridge._backends, threading.active_count())"
    )
    run([PYTHON, "-c", check], parser="none", gang="join", hosts=2)

    assert log() == ["{} 1"]


@pytest.mark.parametrize(
    ("command", "overrides"),
    [
        (f"{PYTHON} main.py", ["env.PYTHONPATH=mine"]),
        (f"PYTHONPATH=mine {PYTHON} main.py", []),
        (f"cd .; export A=1 PYTHONPATH='mine':$PYTHONPATH && exec {PYTHON} main.py", []),
        (f"PYTHONPATH=${{PYTHONPATH:-mine}} {PYTHON} main.py", []),
        (f"cat <<E >/dev/null\nit's\nE\nnice env PYTHONPATH=mine {PYTHON} main.py", []),
        (["nice", "env", "PYTHONPATH=mine", PYTHON, "main.py"], []),
        (["bash", "-c", f"PYTHONPATH=mine {PYTHON} main.py | cat"], []),
    ],
)
def test_the_users_own_path_and_sitecustomize_work_beside_it(command, overrides):
    write("mine/sitecustomize.py", "OWNER = 'user'")
    write("main.py", "import jax, sitecustomize; jax.devices(); print(sitecustomize.OWNER)")

    result = run(command, *overrides, parser="none")

    assert (log(), result["environment"]["observed"]) == (["user"], True)


@pytest.mark.parametrize(
    "text",
    [
        "echo PYTHONPATH=a",
        "echo 'x; PYTHONPATH=a'",
        'echo "; PYTHONPATH=a"',
        "MY_PYTHONPATH=a run",
        "cat <<'E' >file\nPYTHONPATH=a\nE\n",
        "echo \\; PYTHONPATH=a",
    ],
)
def test_text_that_only_mentions_the_path_stays_as_it_is(text):
    assert keeping_observer(text) == text


def test_its_lines_stay_out_of_what_a_script_captures_or_redirects():
    side = shlex.join(program("uses_jax_on_the_side"))

    result = run(f"said=$({side} 2>&1); exec >file 2>&1; {side}; echo $said", parser="none")

    assert (Path("file").read_text(), result["environment"]["observed"]) == ("3.0\n3.0\n", True)


def test_it_never_writes_to_a_file_that_has_taken_its_descriptor():
    result = run(f"exec 7>lock; {shlex.join(program('never_joins'))}")

    assert (Path("lock").read_text(), result["environment"]["observed"]) == ("", True)


def test_a_line_that_the_program_has_left_open_stays_whole():
    run(program("leaves_lines_open"), "limits.stall=2s")

    assert log() == [json.dumps({"step": step, "loss": 1}) for step in range(1, 8)]
    assert records("stacks")


@pytest.mark.parametrize("size", [1, 7, 1000])
def test_lines_are_the_same_however_they_are_read(size):
    written, lines = f"a{MARK}1\nb{MARK}2\n{MARK}3\nc\n\rbar{MARK}4\n\rend".encode(), Lines(100, MARK)

    read = [line for at in range(0, len(written), size) for line in lines.feed(written[at : at + size])]

    texts = [line.decode().partition(" ")[2].removesuffix("\n") for line in [*read, *lines.finish()]]
    assert texts == [f"{MARK}1", f"{MARK}2", f"{MARK}3", "abc", "", f"{MARK}4", "bar", "end"]


def test_its_lines_are_no_progress():
    silent = [PYTHON, "-c", "import jax, time\nprint('ready')\nwhile True: jax.jit(lambda x: x + 1)(time.time())"]

    result = run(silent, *IMPATIENT, parser="none", exit_code=1)

    assert result["reason"].startswith("No output within limits.stall")


def test_a_fork_that_exits_does_not_end_its_parents_report():
    assert run(program("forks"))["metrics"]["recompilations"] == 1


@pytest.mark.parametrize(
    "text",
    [
        "",
        "def __getattr__(name): raise RuntimeError(name)",
        "class distributed:\n def initialize(*, new=1): pass\nmonitoring = None\ndistributed.initialize()",
    ],
)
def test_a_jax_that_it_does_not_know_costs_only_the_facts(text):
    write("jax/__init__.py", text)

    result = run([PYTHON, "-c", "import jax; print('done')"], parser="none", gang="join", hosts=2)

    assert (log(), result["environment"]["observed"]) == (["done"], False)


def test_without_jaxs_private_functions_the_devices_and_the_compilations_are_still_seen():
    result = run(program("lacks_private_functions"))

    assert (result["environment"]["devices"], result["metrics"]["recompilations"]) == (1, 2)
    assert not any("hash" in each for each in result["programs"])


def test_recompilations_are_all_counted_after_the_hosts_lines_have_run_out():
    spend = 'printf %0400d 0 >"${MESHMARK_OBSERVER%/*}/usage.taken"'

    result = run(f"{spend}; exec {shlex.join(program('new_shapes_all_the_time'))}", warmup_steps=0)

    assert result["metrics"]["recompilations"] == 59
    assert sum(len(each["compilations"]) for each in records("usage")) == 1


def test_many_processes_send_one_list_of_packages():
    run(f"for each in $(seq 30); do {PYTHON} -c pass; done", parser="none")

    assert len({each["pid"] for each in records("packages")}) == 1


def test_a_long_list_goes_in_lines_that_a_pipe_takes_whole(capfd):
    items = [f"package-{number}" for number in range(2000)]

    Channel(stacks_every_s=1).send_list("packages", "versions", [*items, "x" * 5000])

    lines = capfd.readouterr().out.splitlines(keepends=True)
    assert max(map(len, lines)) <= 4096
    assert [item for line in lines for item in json.loads(line.removeprefix(MARK))["versions"]] == items


def test_it_leaves_nothing_in_the_temporary_folder(tmp_path):
    (folder := tmp_path / "temporary").mkdir()

    assert run(program("never_joins"), env={"TMPDIR": str(folder)})["environment"]["observed"]
    assert not list(folder.rglob("observer.zip"))


_SAMPLED_WHILE_IT_RETURNS = """
import gc, sys, threading, time
from trainer.observer.places import place_of

def descend(depth):
    return descend(depth - 1) if depth else time.sleep(0)

def work():
    while time.monotonic() < until:
        descend(900)

gc.callbacks.append(lambda phase, _: threading.get_ident() != worker.ident and time.sleep(1e-5))
until = time.monotonic() + 1.5
(worker := threading.Thread(target=work)).start()
gc.set_threshold(5)
while time.monotonic() < until - 0.5:
    place_of(worker.ident, ())
assert gc.isenabled()
"""


def test_a_collection_while_a_stack_is_read_does_not_crash_the_program():
    assert subprocess.run([sys.executable, "-c", _SAMPLED_WHILE_IT_RETURNS], check=False).returncode == 0


_SAMPLED_WHILE_IT_WORKS = """
import itertools, time
from trainer.observer.compilations import Compilations
from trainer.observer.host import Channel
from trainer.observer.sampler import Sampler

time.thread_time = itertools.count(0, 0.001).__next__  # Each sample seems to take a millisecond.
(sampler := Sampler(Channel(stacks_every_s=60), Compilations(print))).start()
until = time.monotonic() + 2
while time.monotonic() < until:
    pass
sampler.finish()
"""


def test_samples_that_hold_up_the_program_grow_rarer():
    lines = subprocess.check_output([sys.executable, "-c", _SAMPLED_WHILE_IT_WORKS], text=True).splitlines()
    places = [place for line in lines for place in json.loads(line.partition(" ")[2])["places"]]

    assert 0 < sum(len(place["at_ms"]) for place in places) < 40  # At the shortest period, 150.
    assert sum(sum(place["lasting_us"]) for place in places) > 1e6
