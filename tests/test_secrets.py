"""Made-up secrets go in by every way that there is, and must come out nowhere."""

import hashlib
import json
import sys
import tempfile
from pathlib import Path
from urllib.parse import unquote

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from pipelines.cli.main import main
from tests.cli import meshmark, meshmark_json
from tests.components.images.sources import git

PROGRAM = """
import hashlib, json, os, sys, time
told = [os.environ[name] for name in os.environ["NAMES"].split()] + sys.argv[2:]
print("digest", hashlib.sha256(" ".join(told).encode()).hexdigest())
print(told, json.dumps(told), *told)
pace = float(os.environ["PACE"])
for step in range(1, 6):
    time.sleep(pace)
    print(json.dumps({"step": step, "step_time_s": pace, "user": told[0]}))
if "CRASH" in os.environ:
    sys.exit("ValueError: cannot log in with " + " ".join(told))
"""
WAYS = ("file", "private", "spec", "site", "override", "declared", "shell", "argument", "login")
_WORDS = st.sampled_from(["{}_TOKEN", "{}_KEY", "{}_PASS", "{}_AUTH", "{}_TOKEN_WRITE", "SECRET_{}", "{}PASSWORD"])
_TAILS = st.text("abXY09-_.+!", min_size=3, max_size=20)


@pytest.fixture
def said(capfd):
    """Runs a command in this process, and keeps all that it prints."""

    def run(*words, exit_code=0):
        with pytest.raises(SystemExit) as ended:
            main(list(map(str, words)))
        output, errors = capfd.readouterr()
        run.everything += output + errors
        assert ended.value.code == exit_code, output + errors
        return output

    run.everything = ""
    return run


def plant(monkeypatch, names, values, pace):
    """Returns the words of a command, and what the program must be told."""
    values = values | {"shell": f"hf_{values['shell']}", "login": f"https://me:{values['login']}@example.com/a"}
    names = names | {"private": "UPSTREAM", "declared": "ANYTHING", "shell": "FROM_SHELL", "login": "MIRROR"}
    variables = [way for way in WAYS if way != "argument"]
    spec = {
        "hardware": {"hosts": 1},
        "workload": {
            "kind": "command",
            "command": [sys.executable, "train.py", "--api-key", values["argument"]],
            "parser": "json",
        },
        "env": {names[way]: values[way] for way in ("spec", "login")} | {"NAMES": " ".join(map(names.get, variables))},
        "env_file": "vars.env",
        "secrets": {"ANYTHING": "env:DECLARED"},
        "alerts": {"webhook": "env:HOOK"},
        "gate": {"min_runs": 3, "tolerance": 0.5},
    }
    Path("train.py").write_text(PROGRAM)
    Path("toy.yaml").write_text(json.dumps(spec))
    Path("vars.env").write_text(f"{names['file']}='{values['file']}'\nUPSTREAM='{values['private']}'\nPACE={pace}\n")
    Path("meshmark.yaml").write_text(json.dumps({"results": "store", "env": {names["site"]: values["site"]}}))
    monkeypatch.setenv("DECLARED", values["declared"])
    monkeypatch.setenv("FROM_SHELL", values["shell"])
    return ["toy.yaml", f"env.{names['override']}={values['override']}"], [
        *map(values.get, variables),
        values["argument"],
    ]


@settings(max_examples=2, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
@given(st.lists(_WORDS, min_size=4, max_size=4), _TAILS)
def test_no_secret_comes_out(tmp_path, monkeypatch, webhook, said, words, tail):
    monkeypatch.chdir(tempfile.mkdtemp(dir=tmp_path))
    monkeypatch.setenv("TMPDIR", str(scratch := Path(tempfile.mkdtemp(dir=tmp_path))))
    names = {
        way: word.format(way.upper()) for way, word in zip(("file", "spec", "site", "override"), words, strict=True)
    }

    def night(number, pace):
        values = {way: f"MADEUP{way}{number}{'q7' * 12}{tail * (way != 'shell')}" for way in WAYS}
        return plant(monkeypatch, names, values, pace)

    for _ in range(3):
        said("run", *night(0, 0.02)[0])
    command, told = night(1, 0.2)
    regressed = json.loads(said("run", *command, "--json", exit_code=3))
    logs = said("logs", "latest")
    said("run", *command, "env.CRASH=1", "--verbose", exit_code=1)
    said("ab", *command, "env.PACE=0.01", "-b", "env.PACE=0.011", "--max-trials", 2, "--json", exit_code=5)
    for words in (["plan", *command], ["check", *command], ["site"], ["site", "--json"], ["report"]):
        said(*words)
    said("sweep", *command, "env.A=1,2", "--dry-run")
    said("history", "--format", "csv")
    said("show", regressed["run_id"], "--json", exit_code=0)
    said("compile", *command, exit_code=2)
    said("run", *command, "target.kind=job", "--engine", "vertex", "--dry-run", exit_code=2)
    Path("meshmark.yaml").write_text("results: store\n")
    said("compile", "gke-cpu-hello", "env_file=vars.env", f"env.{names['file']}=null")
    said("schedule", "create", "gke-cpu-hello", "env_file=vars.env", f"env.{names['file']}=null", "--dry-run",
         "--engine", "vertex", "--cron", "0 2 * * *")  # fmt: skip

    assert hashlib.sha256(" ".join(told).encode()).hexdigest() in logs
    assert [each["what"] for each in regressed["comparison"]["changes"]] == ["env.UPSTREAM", "env.PACE"]
    assert "env.UPSTREAM [private] → [private, changed]" in json.dumps(webhook.messages, ensure_ascii=False)
    assert "MADEUP" not in said.everything + json.dumps(webhook.messages) + unquote(Path("pipeline.yaml").read_text())
    holding = [
        path
        for top in (Path("store"), scratch)
        for path in top.rglob("*")
        if path.is_file() and b"MADEUP" in path.read_bytes()
    ]
    assert holding
    for path in holding:
        assert path.name in ("spec.json", "plan.json") or path.parent.name == "specs"
        assert path.read_text().count("MADEUP") == path.read_text().count("MADEUPprivate")
        assert path.stat().st_mode & 0o077 == 0
    git(".", "init", "--quiet")
    git(".", "add", "-A", "store")
    assert "result.json" in git(".", "ls-files")
    assert not set(git(".", "ls-files").split("\n")) & set(map(str, holding))


def test_a_stored_spec_finds_its_credential_in_the_env_file_or_says_how_to_give_it():
    Path(".env").write_text("SMTP_PASS=first-value\n")
    program = "workload={kind: command, command: 'test $SMTP_PASS = $(cat wanted)'}"
    Path("wanted").write_text("first-value")
    first = meshmark_json("run", "hello", "hardware.hosts=1", program, "env_file=.env")
    stored = f".meshmark/runs/{first['run_id']}/spec.json"

    Path(".env").write_text("SMTP_PASS=second-value\n")
    Path("wanted").write_text("second-value")
    meshmark_json("run", stored)
    Path(".env").unlink()
    meshmark_json("run", stored, env={"SMTP_PASS": "second-value"})

    assert "Export SMTP_PASS" in meshmark_json("run", stored, exit_code=4)["reason"]


def test_each_side_of_an_ab_gets_its_own_credential():
    program = "workload={kind: command, command: 'echo $DB_PASSWORD >> seen'}"
    sides = ("-a", "env.DB_PASSWORD=left-one", "-b", "env.DB_PASSWORD=right-one", "--max-trials", 2)
    done = meshmark("ab", "hello", "hardware.hosts=1", program, *sides)

    assert Path("seen").read_text().split() == ["left-one", "right-one"], done.stderr
    resumed = meshmark("resume", "latest", "--max-trials", 8, env={"DB_PASSWORD": "left-one"})
    assert (len(Path("seen").read_text().split()), "never stored" in resumed.stdout + resumed.stderr) == (2, True)
