import pytest

from components.credentials import credentials_in, written_credentials
from components.spec.load import load_spec, presets

KEY = "0123456789abcdef0123"
HUB = "hf_" + "aB" * 17


@pytest.mark.parametrize(
    ("command", "secret"),
    [
        (f"train.py hf_access_token={KEY} steps=10", KEY),
        (f"export WANDB_API_KEY='{KEY}'; train", KEY),
        (f'train --api-key "{KEY}"', KEY),
        (f"curl 'https://example.com/a?token={KEY}&b=1'", KEY),
        (f"""train --config '{{"client_secret": "{KEY}"}}'""", KEY),
        ("PGPASSWORD=hunter2! psql", "hunter2!"),
        (f"hf auth login {HUB} && train", HUB),
        (f"curl -H 'Authorization: Bearer {KEY}' example.com", KEY),
        (f"curl https://hooks.slack.com/services/T1/B2/{KEY}", f"T1/B2/{KEY}"),
        (f"echo '-----BEGIN PRIVATE KEY-----\n{KEY}\n{KEY}\n-----END PRIVATE KEY-----'", f"{KEY}\n{KEY}\n"),
        (["train", "--hub-token", KEY], KEY),
        (["train", f"--hub_token={KEY}"], KEY),
    ],
)
def test_a_credential_in_a_command_is_found(command, secret):
    assert [each.value for each in credentials_in({"workload": {"command": command}})] == [secret]


@pytest.mark.parametrize(
    "command",
    [
        "train hf_access_token=$HF_TOKEN_OF_TEAM_1 other_token=${HF_TOKEN_OF_TEAM_1}",
        'train --token "$(cat /run/secrets/token-of-team-1)"',
        "train eos_token='<|reserved_special_token_12|>' pad_token=end_of_sequence_token",
        "train flops_per_token=1.234567890123456e10 max_token=100000000",
        "train tokenizer_path=assets/tokenizer_llama3.tiktoken --use-token --learning-rate-3e-4-cosine",
        "train --secret projects/1234/secrets/hub/versions/1 private_key=/keys/team-1/id_ed25519",
        "train --pull-secret=registry-1 token=gs://bucket-of-team-1/token",
        ["train", "--eos-token", "end_of_sequence_token"],
    ],
)
def test_an_ordinary_setting_in_a_command_is_no_credential(command):
    assert credentials_in({"workload": {"command": command}}) == []


def test_variables_are_searched_wherever_a_target_takes_them():
    listed = [{"name": "BATCH", "value": KEY}, {"name": "HF_TOKEN", "value": "hunter2hunter2"}]
    target = {"patch": {"env": listed}, "runtime_env": {"env_vars": {"API_KEY": KEY}}}

    assert credentials_in({"target": target, "secrets": {"HF_TOKEN": "k8s:team/hub/token"}}) == [
        ("target.patch.env.1.value", "hunter2hunter2"),
        ("target.runtime_env.env_vars.API_KEY", KEY),
    ]


def test_not_secret_waives_a_key_and_what_is_under_it():
    words = ["workload.kind=command", f"workload.command=[train, --token, {KEY}]"]
    words += ["env.PULL_SECRET=registry-1", "env.PULL_SECRET_TOKEN=registry-1"]
    spec = load_spec("hello", [*words, "not_secret=[workload.command, env.PULL_SECRET]"])

    assert [each.key for each in written_credentials(spec)] == ["env.PULL_SECRET_TOKEN"]


@pytest.mark.parametrize("preset", presets())
def test_no_preset_seems_to_hold_a_credential(preset):
    assert written_credentials(load_spec(preset)) == []
