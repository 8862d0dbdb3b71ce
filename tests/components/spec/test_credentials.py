import json
from pathlib import Path

import pytest

from components.core.blobs.store import open_blobs
from components.core.errors import BadInputError
from components.gate.changes import changes_between
from components.measure.measure import unmeasured
from components.run.readiness import prospective_gang
from components.spec.credentials import private_values, shown_spec, withheld_keys
from components.spec.load import load_spec, presets
from components.steps.remote_checks import local_dependencies
from components.targets.registry import open_target
from tests.stored_runs import open_run

KEY = "0123456789abcdef0123"


@pytest.mark.parametrize(
    ("key", "value", "shown"),
    [
        ("env.HF_TOKEN", "hf_0123456789", "[secret]"),
        ("env.wandb_api_key", "0123456789abcdef", "[secret]"),
        ("env.SMTP_PASS", "swordfish", "[secret]"),
        ("env.API_PIN", "4711", "[secret]"),
        ("engine.env.AWS_SECRET_ACCESS_KEY", "/k7+MDENG/bPxRfi", "[secret]"),
        ("env.HTTPS_PROXY", "http://me:step@proxy:3128", "http://[secret]@proxy:3128"),
        ("env.HTTPS_PROXY", "http://u:pa@ssword@proxy/a@b", "http://[secret]@proxy/a@b"),
        ("env.HTTPS_PROXY", "http://proxy:3128/a@b", None),
        ("env.TOKENIZERS_PARALLELISM", "false-or-true", None),
        ("env.EOS_TOKEN", "<|endoftext|>", None),
        ("env.START_TOKEN", "128000", None),
        ("env.START_TOKEN", "start_here", None),
        ("env.USE_TOKEN", "disabled", None),
        ("env.PIN_MEMORY", "sometimes", None),
        ("env.SSH_PRIVATE_KEY", "/keys/id_ed25519", None),
    ],
)
def test_a_credential_in_a_variable_is_taken_out_and_cannot_travel(key, value, shown):
    spec = load_spec("gke-cpu-hello", [f"{key}={value}"])
    section = shown_spec(spec)["engine"] if key.startswith("engine") else shown_spec(spec)

    assert list(section["env"].values()) == [shown or value]
    assert (value in spec.model_dump_json()) == (shown is None)
    assert [problem.split()[0] for problem in local_dependencies(spec)] == ([key] if shown else [])


@pytest.mark.parametrize(
    "words",
    [
        ["target.kind=ray", "target.runtime_env={pip: [a, 'git+https://me:hunter2@example.com/b']}"],
        ["target.kind=job", "target.patch.spec.containers=[{name: host, env: [{name: A_TOKEN, value: hunter2-0}]}]"],
        ["target.kind=batch", "cloud.project=p", "env.DB_PASSWORD=hunter2"],
    ],
)
def test_one_that_could_only_go_into_a_manifest_is_refused(words):
    with pytest.raises(BadInputError, match=r"seems to hold a credential.*secrets\.NAME=.*not_secret=") as refused:
        load_spec("hello", words)

    assert "hunter2" not in str(refused.value)


@pytest.mark.parametrize("target", ["job", "jobset"])
def test_pods_get_credentials_through_the_gangs_secret(target):
    words = [f"target.kind={target}", "image.ref=example.com/a:1", f"env.A_TOKEN=a{KEY}"]
    spec = load_spec("hello", [*words, f"workload={{kind: command, command: train --token b{KEY}}}"])

    manifests = json.dumps(open_target(spec).manifests(prospective_gang(spec, "run")))

    assert KEY not in manifests
    assert all(f'"key": "{name}"' in manifests for name in ("A_TOKEN", "MESHMARK_COMMAND"))


def test_a_credential_in_a_command_is_hidden_and_so_is_a_copy_that_has_no_telling_name():
    words = ["workload.kind=command", f"workload.command=login {KEY}; train hf_access_token=a{KEY}b steps=9"]
    spec = load_spec("hello", [*words, f"env.WANDB_API_KEY={KEY}"])

    assert shown_spec(spec)["workload"]["command"] == "login [secret]; train hf_access_token=[secret] steps=9"


def test_a_short_password_is_hidden_only_where_it_was_written():
    spec = load_spec("hello", ["name=nightly-1", "env.DB_PASSWORD=nightly-1"])

    assert (shown_spec(spec)["name"], shown_spec(spec)["env"]) == ("nightly-1", {"DB_PASSWORD": "[secret]"})


def test_not_secret_waives_a_key_and_what_is_under_it():
    words = ["workload.kind=command", f"workload.command=[train, --token, {KEY}]"]
    words += ["env.HUB_SECRET=registry-1", "env.HUB_SECRET_TOKEN=registry-1"]
    spec = load_spec("hello", [*words, "not_secret=[workload.command, env.HUB_SECRET]"])

    assert withheld_keys(spec) == ["env.HUB_SECRET_TOKEN"]


@pytest.mark.parametrize("preset", presets())
def test_no_preset_seems_to_hold_a_credential(preset):
    assert withheld_keys(load_spec(preset)) == []


def test_an_env_files_values_are_private_but_for_numbers_switches_and_settings():
    public = "LR=3e-4\nDEBUG=False\nXLA_FLAGS=--a\nNCCL_ALGO=Ring\nEMPTY=\nMODEL=llama\nSIZE=7b\nOWN=file\n"
    Path(".env").write_text(public + "UPSTREAM=db.internal\nTF_VAR_zone=east\nNCCL_TOKEN=abcd-1234\nMOVED=old\n")

    spec = load_spec("hello", ["env_file=.env", "not_secret=[MODEL, env.SIZE]", "env.OWN=mine", "secrets.MOVED=gsm:a"])

    assert private_values(spec) == {"UPSTREAM": "db.internal", "TF_VAR_zone": "east"}
    assert (withheld_keys(spec), "MOVED" in spec.env) == (["env.NCCL_TOKEN"], False)


@pytest.mark.parametrize(("now", "changed"), [("db.internal", []), ("other.internal", ["env.UPSTREAM"])])
def test_what_an_earlier_release_showed_is_compared_and_not_repeated(now, changed):
    old = unmeasured(
        open_run("hello", "env.UPSTREAM=db.internal", "env.SMTP_PASS=old-one", "not_secret=env", run_id="a")
    )
    Path(".env").write_text(f"UPSTREAM={now}\nSMTP_PASS=new-one\n")
    new = unmeasured(open_run("hello", "env_file=.env", run_id="b"))

    changes = changes_between(old, new, blobs=open_blobs(".meshmark"))

    assert [each.what for each in changes] == changed
    assert "internal" not in str(changes)
