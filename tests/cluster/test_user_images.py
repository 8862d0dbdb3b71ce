"""Users' Dockerfiles and directories, built by real buildah on a base of 1 MB."""

import os
import signal
import subprocess

import psutil
import pytest

from tests.cli import MESHMARK, meshmark, meshmark_json
from tests.cluster.tools import run_pod
from tests.components.images.ignore_cases import DOCKERIGNORE_CASES, FILES
from tests.components.images.sources import wait_until, write

pytestmark = pytest.mark.cluster


@pytest.fixture
def build(registry):
    return ["build", "image.builder=buildah", f"image.registry=http://{registry}/users", "image.source=source"]


def test_a_stage_is_built_with_its_arguments_as_written(build, busybox_image, namespace):
    text = "$$ $(HOME) ${A} 'python3' \"{{$}}\""
    dockerfile = f"""
        FROM {busybox_image} AS wanted
        ARG TEXT
        RUN printf %s "$TEXT" > /text
        FROM {busybox_image}-missing
    """
    write("source", {"docker/Custom": dockerfile})

    image = meshmark_json(*build, "image.dockerfile=docker/Custom", "image.target=wanted", f"image.args.TEXT={text}")

    assert run_pod(namespace, image["ref"], ["cat", "/text"]) == (0, text)


def test_a_directory_is_laid_over_a_base_and_a_change_of_the_same_size_is_seen(build, busybox_image, namespace):
    source = write(
        "source", {"run": "#!/bin/sh\necho old; ls -A", ".env": "SECRET=1", "x.log": "", ".dockerignore": "*.log"}
    )
    (source / "run").chmod(0o755)
    first = meshmark_json(*build, f"image.base={busybox_image}")
    before = (source / "run").stat()
    write(source, {"run": "#!/bin/sh\necho new; ls -A"})
    os.utime(source / "run", ns=(before.st_atime_ns, before.st_mtime_ns))

    second = meshmark_json(*build, f"image.base={busybox_image}")

    assert second["ref"] != first["ref"]
    assert run_pod(namespace, second["ref"], ["./run"]) == (0, "new\nrun\n")


def test_a_new_period_runs_the_dockerfile_again_where_a_new_file_does_not(build, busybox_image):
    def installs(*overrides):
        done = meshmark(*build, *overrides)
        assert done.returncode == 0, done.stderr
        return "INSTALLING" in done.stderr

    write(
        "source", {"Dockerfile": f"FROM {busybox_image}\nRUN echo installing {os.getpid()} | tr a-z A-Z\nCOPY . /app\n"}
    )
    assert installs("image.refresh=365d")
    write("source", {"new": ""})
    assert not installs("image.refresh=365d")
    assert installs("image.refresh=1s")


def test_a_failed_build_shows_its_last_lines(build, busybox_image):
    write("source", {"Dockerfile": f"FROM {busybox_image}\nRUN echo no such package | tr a-z A-Z; exit 3\n"})

    assert "NO SUCH PACKAGE" in meshmark_json(*build, exit_code=1)["error"]


def test_a_stopped_build_leaves_no_process(build, busybox_image):
    write("source", {"Dockerfile": f"FROM {busybox_image}\nRUN sleep 600\n"})

    def family():
        found = psutil.Process(command.pid).children(recursive=True)
        return found if any(is_alive(each) and each.name() == "sleep" for each in found) else None

    def is_alive(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE and process.name()
        except psutil.NoSuchProcess:
            return False

    with subprocess.Popen([MESHMARK, *build]) as command:
        started = wait_until(family)
        command.send_signal(signal.SIGTERM)

    assert command.returncode == 130
    assert not any(map(is_alive, started))


@pytest.mark.parametrize(("rules", "ignored"), DOCKERIGNORE_CASES)
def test_buildah_reads_dockerignore_as_meshmark_does(cluster, tmp_path, rules, ignored):
    write(tmp_path, {"Dockerfile": "FROM scratch\nCOPY . /\n", "source/.dockerignore": rules})
    write("source", dict.fromkeys(FILES, ""))

    subprocess.run(["buildah", "build", "--quiet", "--file=Dockerfile", "--output=out", "source"], check=True)

    assert {name for name in FILES if not (tmp_path / "out" / name).exists()} == set(ignored.split())
