import pytest

from components.core.redaction.detection import credentials_in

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
        ("API_TOKEN=ab12-cd34 train", "ab12-cd34"),
        ("train --api-key MADEUP2hsy2K", "MADEUP2hsy2K"),
        (f"hf auth login {HUB} && train", HUB),
        (f"curl -H 'Authorization: Bearer {KEY}' example.com", KEY),
        (f"curl https://hooks.slack.com/services/T1/B2/{KEY}", f"T1/B2/{KEY}"),
        (f"echo '-----BEGIN PRIVATE KEY-----\n{KEY}\n{KEY}\n-----END PRIVATE KEY-----'", f"{KEY}\n{KEY}\n"),
        (f"train --hub_token \\\n  {KEY} \\\n  --steps 10", KEY),
        (f'sh -c "train --token=\\"{KEY}\\""', KEY),
        (f"export X_TOKEN=${{X_TOKEN:-{KEY}}}", KEY),
        ("pip install -i https://me@example.com:hunter2@example.com/simple a", "me@example.com:hunter2"),
        (f"OTEL_HEADERS=Authorization=Bearer%20{KEY} train", KEY),
        (f"wandb login --relogin {KEY}{KEY}", KEY * 2),
        ("train token=01234567-89ab-cdef-0123-456789abcdef", "01234567-89ab-cdef-0123-456789abcdef"),
        ("curl -fsS -u me:hunter2! https://example.com/data.tar | tar x", "me:hunter2!"),
        ("curl 'https://example.com/?a=1&b=2' \\\n  --user 'me@example.com:hunter2'", "me@example.com:hunter2"),
        ("curl -sLu me:hunter2 example.com", "me:hunter2"),
        ("curl -H 'Authorization: Basic bWU6aHVudGVyMg==' example.com", "bWU6aHVudGVyMg=="),
        ("train data=s3://AKIA0123:wJal/K7MD+bPx@bucket/c4", "AKIA0123:wJal/K7MD+bPx"),
        (f"judge --key sk-proj-{KEY}{KEY}", f"sk-proj-{KEY}{KEY}"),
        (["curl", "-u", f"{HUB}:", "example.com"], HUB),
        (["train", "--hub-token", KEY], KEY),
        (["/usr/bin/curl", "-fsSu", "me:hunter2", "example.com"], "me:hunter2"),
        (["train", f"--hub_token={KEY}"], KEY),
    ],
)
def test_a_credential_in_a_command_is_found(command, secret):
    assert list(credentials_in({"workload": {"command": command}}).values()) == [[secret]]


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
        "train --private-key=keys/id_ed25519_2024 --append-concat-token configs/llama3_8b.yaml",
        "train --image-pull-secret=regcred-us-central1 --no-password train.py",
        "run docker://ubuntu:22.04@sha256:0123 https://me:$PASSWORD@example.com https://me:${PASSWORD}@example.com",
        'curl -u "me:$PASSWORD" example.com; curl -u $LOGIN:${PASSWORD} example.com; curl -u me https://example.com',
        "curl -O example.com/a && docker run -u trainer:trainer image; curl example.com | python -u pkg.module:main",
        "pip install git+https://example.com:8443/team/a@v1 git+ssh://git@example.com:team/a@v1 http://hub:$PORT/a@v1",
        "train --cpu-pin=0-15 --tokens_per_pass=4096k && echo 'PASS: all-steps'",
        """x="" API_TOKEN='' train""",
        ["docker", "run", "-u", "trainer:trainer", "curl"],
        ["curl", "--user", "me", "-u", "$(LOGIN):$(PASSWORD)", "example.com"],
        ["train", "--eos-token", "end_of_sequence_token"],
        ["train", "--use_auth_token", "Meta-Llama/Llama-2-7b-hf"],
    ],
)
def test_an_ordinary_setting_in_a_command_is_no_credential(command):
    assert credentials_in({"workload": {"command": command}}) == {}


@pytest.mark.parametrize(
    ("name", "value", "is_one"),
    [
        ("AWS_SECRET_ACCESS_KEY", "/" + "aB3" * 13, True),
        ("DB_PASSWORD", "[7Gk2!pQ9zz", True),
        ("DB_PASSWORD", "123456789", True),
        ("MYSQL_PWD", "hunter2!", True),
        ("WANDB_KEY", KEY, True),
        ("NEO4J_AUTH", "neo4j-Pa55", True),
        ("HF_TOKEN_WRITE", "madeupSecret", True),
        ("hubAuthToken", "madeupSecret", True),
        ("API_KEY", "839201746512", True),
        ("DB_PASSWORD2", "/Tr0ub4dor", True),
        ("SMTP_PASSWORD", "$ecret1", True),
        ("SECRETKEY", KEY, True),
        ("JWT_SECRET", "supersecret", True),
        ("VAULT_SECRET_ID", KEY, True),
        ("SORT_KEY", "timestamp", False),
        ("METRIC_KEY", "eval_accuracy", False),
        ("DATASET_KEYS", "inputs,targets", False),
        ("TOKEN_DTYPE", "bfloat16", False),
        ("NUMA_PIN", "auto", False),
        ("GOOGLE_APPLICATION_CREDENTIALS", "sa.json", False),
        ("AWS_ACCESS_KEY_ID", KEY, False),
        ("GIT_AUTHOR", "somebody-1", False),
        ("MY_SECRET", "words-that-i-chose", True),
        ("HF_TOKEN", "$hf_token2", False),
        ("WANDB_API_KEY", "DISABLED", False),
        ("FLOPS_PER_TOKEN", "6*7000000000", False),
        ("MAX_TOKEN", "1200000000", False),
        ("STOP_TOKEN", "### Human:", False),
        ("IMAGE_PULL_SECRET", "artifact-registry-key", False),
        ("SSH_PRIVATE_KEY", "../keys/id_rsa", False),
        ("SSH_PRIVATE_KEY", "gs://bucket/keys/id_rsa", False),
    ],
)
def test_a_variable_is_judged_by_its_name_and_its_value(name, value, is_one):
    assert credentials_in({"env": {name: value}}) == ({f"env.{name}": [value]} if is_one else {})


def test_variables_are_searched_wherever_a_target_takes_them():
    listed = [{"name": "BATCH", "value": KEY}, {"name": "HF_TOKEN", "value": "hunter2hunter2"}]
    target = {"patch": {"env": listed}, "runtime_env": {"env_vars": {"API_KEY": KEY}, "config": {"api_key": KEY}}}

    assert credentials_in({"target": target, "secrets": {"HF_TOKEN": "k8s:team/hub/token"}}) == {
        "target.patch.env.1.value": ["hunter2hunter2"],
        "target.runtime_env.env_vars.API_KEY": [KEY],
        "target.runtime_env.config.api_key": [KEY],
    }
