"""SeaweedFS as a real S3 server."""

import json
import os
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

TOOLS = Path(__file__).parents[2] / ".cache" / "tools"
S3_KEY = {"AWS_ACCESS_KEY_ID": "meshmark-test", "AWS_SECRET_ACCESS_KEY": "a-secret-of-the-tests"}


def installed(package, program):
    if not (TOOLS / package / ".ready").exists():
        pytest.skip(f"This needs {program}. Run tests/tools/install.sh, which installs {package} from conda-forge.")
    return TOOLS / package / "bin" / program


@contextmanager
def seaweedfs(address="127.0.0.1"):
    """Yields the variables that lead a client to it."""
    weed = installed("seaweedfs", "weed")
    ports = _free_ports(address, 8)
    flags = [
        f"-{part}.port{kind}={ports.pop()}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
    ]
    port = int(flags[-2].partition("=")[2])
    credentials = [{"accessKey": S3_KEY["AWS_ACCESS_KEY_ID"], "secretKey": S3_KEY["AWS_SECRET_ACCESS_KEY"]}]
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w+") as log:
        identity = {"name": "tests", "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"]}
        Path(folder, "s3.json").write_text(json.dumps({"identities": [identity]}))
        flags += [f"-ip={address}", f"-dir={folder}", "-s3", f"-s3.config={folder}/s3.json", "-s3.port.iceberg=0"]
        flags += ["-master.telemetry=false", "-master.volumeSizeLimitMB=64", "-volume.max=100"]
        flags += [f"-filer.localSocket={folder}/filer.sock", f"-s3.localSocket={folder}/s3.sock"]
        server = subprocess.Popen([weed, "server", *flags], cwd=folder, stdout=log, stderr=log, start_new_session=True)
        try:
            deadline = time.monotonic() + 180
            while not _listens(address, port):
                assert server.poll() is None, Path(log.name).read_text()
                assert time.monotonic() < deadline, Path(log.name).read_text()
                time.sleep(0.1)
            yield S3_KEY | {"AWS_ENDPOINT_URL": f"http://{address}:{port}"}
        finally:
            if server.poll() is None:
                os.killpg(server.pid, signal.SIGKILL)
            server.wait()


def _free_ports(address, count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server((address, 0))).getsockname()[1] for _ in range(count)]


def _listens(address, port):
    with socket.socket() as probe:
        return probe.connect_ex((address, port)) == 0
