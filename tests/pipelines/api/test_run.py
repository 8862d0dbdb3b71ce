"""`meshmark run` and its neighbours, through the compiled pipeline and real processes."""

import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks._live import LiveRun
from tests.cli import MESHMARK, meshmark, meshmark_json

AWKWARD = "$$ $(HOME) `id` python3 {{$}} [[RunUUID]] /kfp-workspace 'a' \"b\" \\ é\nnext"


def command(text, hosts=2):
    return ["hello", f"hardware.hosts={hosts}", "workload.kind=command", f"workload.command={text}"]


def test_two_hellos_at_once_each_sum_their_own_devices(tmp_path):
    with LiveRun(tmp_path, "hello") as two, LiveRun(tmp_path, "hello", "hardware.hosts=5") as five:
        results = two.result(), five.result()
        assert not two.processes() + five.processes()

    assert [(each["outcome"], each["metrics"]["psum"], len(each["hosts"])) for each in results] == [
        ("passed", 4, 2),
        ("passed", 10, 5),
    ]
    assert results[0] == json.loads(Path(two.run.uri("result.json")).read_text())
    assert (results[0]["format"], results[0]["restarts"], results[0]["environment"]["device_kind"]) == (1, 0, "cpu")
    assert "step_time_s" not in results[0]["metrics"]
    assert Path(results[0]["report"]).is_file()
    assert "127.0.0.1:" in meshmark("logs", five.id, "--host", 4, "--results", five.results).stdout


def test_a_failing_program_is_not_retried_and_its_last_lines_are_the_reason():
    script = "[ $JAX_PROCESS_ID = 4 ] && { printf 'bad \\377 byte\\nno such flag'; exit 3; }; exec sleep 600"

    result = meshmark_json("run", *command(script, hosts=5), exit_code=1)

    assert (result["outcome"], result["restarts"], result["hosts"][4]["exit_code"]) == ("failed", 0, 3)
    assert result["reason"].startswith("Host 4 ")
    assert result["reason"].endswith("bad \ufffd byte\n  no such flag")
    assert "finished with status \x1b[91mFAILURE" in Path(result["report"]).with_name("pipeline.log").read_text()


def test_text_arrives_as_written_and_secrets_are_never_stored():
    # Folders named like meshmark's own packages must not be imported in their place.
    for package in ("components", "pipelines", "trainer"):
        Path(package).mkdir()
        Path(package, "__init__.py").write_text("raise SystemExit('the wrong package')")
    script = 'printf %s "$1|$TEXT" > got; echo "token $TOKEN $HF_TOKEN"'
    words = [*command(json.dumps(["sh", "-c", script, "sh", AWKWARD]), hosts=1), f"env.TEXT={AWKWARD}"]
    words += ["env.HF_TOKEN=hf_0123456789"]

    result = meshmark_json("run", *words, "secrets.TOKEN=env:MINE", "results=python3 é", env={"MINE": "hunter2"})

    assert Path("got").read_text() == f"{AWKWARD}|{AWKWARD}"
    assert meshmark("logs", result["run_id"], "--results", "python3 é").stdout == "[host 0] token [secret] [secret]\n"
    stored = {path: path.read_bytes() for path in Path("python3 é").rglob("*") if path.is_file()}
    assert not [path for path, data in stored.items() if b"hunter2" in data or b"hf_0123456789" in data]


def test_a_terminal_shows_ticks_and_progress_and_a_fixed_limit_sets_the_exit_code():
    script = 'for n in 1 2 3 4 5; do echo "{\\"step\\": $n, \\"step_time_s\\": 0.2, \\"loss\\": 1.5}"; done; sleep 1'
    words = [*command(script), "workload.parser=json", "workload.tokens_per_step=300", "gate.max.step_time_s=0.1"]
    screen, terminal = pty.openpty()
    with subprocess.Popen(
        [MESHMARK, "run", *words],
        stdout=terminal,
        stderr=terminal,
        env={**os.environ, "TERM": "xterm", "COLUMNS": "120"},
    ) as process:
        os.close(terminal)
        shown = b""
        with pytest.raises(OSError, match="Input/output"), os.fdopen(screen, "rb", buffering=0) as stream:  # noqa: PT012
            while True:
                shown += stream.read(4096)

    assert process.returncode == 3
    for words in ("✓ Plan", "✓ Train", "step 5  loss 1.500  1,500 tokens/s", "REGRESSED", "report.html"):
        assert words in shown.decode()
    assert b"KFP Executor" not in shown


def test_a_run_that_is_not_ready_starts_no_host_and_ends_unavailable():
    result = meshmark_json("run", *command("touch started"), "secrets.TOKEN=env:NOT_SET_ANYWHERE", exit_code=4)

    assert result["outcome"] == "unavailable"
    assert "Export NOT_SET_ANYWHERE" in result["reason"]
    assert Path(result["report"]).is_file()
    assert not Path("started").exists()


def test_check_reports_every_obstacle_at_once_and_creates_nothing():
    Path("file").touch()

    report = meshmark_json(
        "check", "llm-tiny", "workload.model.preset=70b", "workload.data=[gone.txt]", "results=file/x", exit_code=4
    )

    assert {"results", "data", "memory"} <= {each["subject"] for each in report["findings"] if each["level"] == "never"}
    assert meshmark_json("check", "hello")["ready"]
    assert [path.name for path in Path().iterdir()] == ["file"]


def test_a_bad_spec_exits_2_before_anything_is_created():
    done = meshmark("run", "hello", "hardware.host=3", "--json")

    assert done.returncode == 2
    assert "Did you mean hardware.hosts?" in done.stderr
    assert "Traceback" not in done.stderr
    assert list(json.loads(done.stdout)) == ["error"]
    assert not list(Path().iterdir())


def test_the_plan_of_llama_2_7b_gives_the_published_counts():
    plan = meshmark_json("plan", "llm-tiny", "workload.model.preset=7b", "workload.sequence_length=8192")

    assert plan["model"]["parameters"] == 6_738_415_616
    assert round(plan["model"]["flops_per_token"] * 4 * 8192 / 1e12, 2) == 1510.11
    assert len(plan["manifests"]) == plan["hardware"]["hosts"] == 2


def test_help_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", MESHMARK, "--help"], capture_output=True, text=True, check=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}

    assert "typer" in imported
    assert not imported & {"jax", "kfp", "numpy", "kubernetes", "fsspec", "google.auth", "google.api_core", "pydantic"}
