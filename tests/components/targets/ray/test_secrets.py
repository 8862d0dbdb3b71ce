"""Where the cluster's token and the spec's secrets must not show."""

import json
import time

import pytest

from components.core.errors import MeshmarkError
from components.targets.ray.host import Host
from tests.components.targets.gangs import gang_of
from tests.components.targets.ray.shapes import orders
from tests.standins.server import Response, StandIn


class Refusing(StandIn):
    def answer(self, request):
        return Response(403, f"Forbidden: {request.headers['Authorization']}".encode())


def test_a_program_gets_none_of_the_clusters_keys_unless_the_spec_gives_them(monkeypatch):
    for name in ("RAY_AUTH_TOKEN", "RAY_REDIS_PASSWORD", "MESHMARK_RAY_SECRETS"):
        monkeypatch.setenv(name, "s3cret")
    host = Host()

    host.start(orders(["env"], env={"RAY_AUTH_TOKEN": "mine"}), {})

    while host.poll(0)[1]["state"] != "ended":
        time.sleep(0.01)
    log = b"".join(host.poll(0)[0])
    assert b" RAY_AUTH_TOKEN=mine\n" in log
    assert b"s3cret" not in log


def test_a_proxy_that_cannot_be_used_is_named_without_its_login(monkeypatch):
    monkeypatch.setenv("http_proxy", "socks5://me:s3cret@127.0.0.1:9")
    monkeypatch.setenv("no_proxy", "")
    reopen, gang = gang_of("hello", "target.kind=ray", "target.address=http://127.0.0.2:9")

    with pytest.raises(MeshmarkError, match="Change HTTP_PROXY") as refusal:
        reopen().start(gang)

    assert "s3cret" not in str(refusal.value)


@pytest.mark.parametrize(("token", "words"), [("s3cret", "refuses the token"), ("s3cret\nmore", "one line of ASCII")])
def test_the_token_is_in_no_manifest_finding_or_error(monkeypatch, token, words):
    monkeypatch.setenv("TOKEN", token)
    with Refusing() as ray:
        reopen, gang = gang_of("hello", "target.kind=ray", f"target.address={ray.url}", "target.token=env:TOKEN")
        findings = reopen().check(gang)
        with pytest.raises(MeshmarkError, match=words) as refusal:
            reopen().start(gang)

    assert "s3cret" not in f"{json.dumps(reopen().manifests(gang))} {findings} {refusal.value}"
