"""Directories, archives and git URLs as sources, and what the result learns about each."""

import shutil
import subprocess

import pytest

from components.core.blobs.store import open_blobs
from components.core.errors import BadInputError, MeshmarkError, UnavailableError
from components.images.host_image import obtain_image, prepare_source
from components.images.source import read_source
from tests.components.images.sources import commit, files_in, git, job_spec, write
from tests.standins.server import Response, StandIn

FILES = {"Dockerfile": "FROM scratch\n", "train.py": "1"}


def read(source, *overrides):
    return read_source(job_spec(f"image.source={source}", *overrides))


def content(source):
    return {entry.name: entry.data.decode() for entry in source.entries if entry.kind != "folder"}


@pytest.mark.parametrize(
    ("change", "noted"),
    [
        (lambda folder: None, False),
        (lambda folder: write(folder, {"train.py": "2"}), True),
        (lambda folder: write(folder, {"new/file.py": ""}), True),
        (lambda folder: (folder / "train.py").unlink(), True),
        (lambda folder: write(folder, {"Dockerfile": "FROM scratch AS a\n"}), True),
        (lambda folder: write(folder, {"x.log": "", ".meshmark/runs/a": "", "../elsewhere": ""}), False),
    ],
)
def test_uncommitted_changes_are_noted_if_they_reach_the_image(tmp_path, change, noted):
    folder = write(tmp_path / "repository/part", FILES | {".dockerignore": "*.log\nDockerfile"})
    head = commit(folder.parent, {})

    change(folder)

    assert read(folder).facts == {"commit": head, "uncommitted_changes": noted}


def test_a_directory_that_git_does_not_track_has_no_commit(tmp_path):
    commit(tmp_path, {"other": ""})

    assert read(write(tmp_path / "untracked", FILES)).facts == {}


def test_an_uploaded_source_builds_the_same_image_with_the_same_facts(cloud):
    rules = {".dockerignore": "*\n!*.py\n!link", ".gcloudignore": ".g*\n#!include:.gitignore", ".gitignore": "skip.py"}
    head = commit(cloud.source, rules | {"notes.txt": "", "skip.py": ""})
    write(cloud.source, {"train.py": "uncommitted", ".env": "TOKEN=secret"})
    (cloud.source / "link").symlink_to("../elsewhere")
    local = obtain_image(cloud.run())

    prepared = prepare_source(cloud.spec(), open_blobs("gs://bucket/results"))
    again = prepare_source(cloud.spec(), open_blobs("gs://bucket/results"))
    shutil.rmtree(cloud.source)
    remote = obtain_image(cloud.run(prepared))

    uploaded = cloud.storage.buckets["bucket"][prepared.image.source.removeprefix("gs://bucket/")]
    assert set(files_in(uploaded)) == {"Dockerfile", "train.py", *rules}
    assert again == prepared
    assert len(cloud.storage.called("insert")) == 2  # The first build's context, and the source.
    assert (remote.ref, remote.environment["image_origin"]) == (local.ref, "cached")
    assert remote.environment.items() >= {"commit": head, "uncommitted_changes": True}.items()
    assert remote.environment["links_left_out"] == ["link"]


@pytest.mark.parametrize(
    "overrides",
    [
        [],
        ["image.source=gs://b/a.tar.gz"],
        ["image.source=https://example.com/a.git"],
        ["image.dockerfile=D", "image.ref=a"],
    ],
)
def test_there_is_nothing_to_upload_without_a_local_source(overrides):
    spec = job_spec(*overrides)

    assert prepare_source(spec, blobs=None) is spec


@pytest.mark.parametrize("suffix", ["tar.gz", "tar", "zip"])
def test_an_archive_made_by_git_gives_its_files_and_commit(tmp_path, suffix):
    head = commit(tmp_path / "repository", FILES | {".env": "A=1"})
    git(tmp_path / "repository", "archive", f"--output={tmp_path}/source.{suffix}", "HEAD")

    source = read(f"source.{suffix}")

    assert content(source) == FILES
    assert source.facts == {"commit": head, "uncommitted_changes": False}


def test_a_git_url_follows_its_branch_and_stays_at_a_tag_or_commit(tmp_path):
    repository = tmp_path / "repository"
    url = f"file://{repository}"
    first = commit(repository, FILES)
    git(repository, "tag", "--annotate", "--message=one", "v1")
    assert read(url, "image.revision=main").facts["commit"] == first

    second = commit(repository, {"train.py": "2"})
    write(repository, {"train.py": "uncommitted"})

    assert read(url, "image.revision=main").facts == {"commit": second, "uncommitted_changes": False}
    assert content(read(url)) == FILES | {"train.py": "2"}
    assert [read(url, f"image.revision={name}").facts["commit"] for name in ("v1", first)] == [first, first]


def test_submodules_are_fetched(tmp_path, monkeypatch):
    commit(tmp_path / "library", {"library.py": "3"})
    commit(tmp_path / "repository", FILES)
    git(tmp_path / "repository", "submodule", "--quiet", "add", "../library", "vendor")
    commit(tmp_path / "repository", {})
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "file")

    assert content(read(f"file://{tmp_path}/repository"))["vendor/library.py"] == "3"


def test_a_missing_branch_fails_and_a_missing_repository_is_unavailable(tmp_path):
    commit(tmp_path / "repository", FILES)

    with pytest.raises(MeshmarkError, match="has no mian") as raised:
        read(f"file://{tmp_path}/repository", "image.revision=mian")
    assert raised.value.outcome == "failed"
    with pytest.raises(UnavailableError, match="Cannot fetch"):
        read(f"file://{tmp_path}/nothing")


def test_a_git_token_is_sent_and_never_shown(monkeypatch):
    class Refusing(StandIn):
        def answer(self, request):
            said = f"hunter2 has expired. You sent {request.headers['Authorization']}"
            return Response(403, said.encode(), {"Content-Type": "text/plain"})

    monkeypatch.setenv("TOKEN", "hunter2")
    with Refusing() as server, pytest.raises(UnavailableError, match=r"image\.git_token") as raised:
        read(f"{server.url}/repository.git", "image.git_token=env:TOKEN")

    sent = server.requests[0].headers["Authorization"]
    assert sent == "Basic eC1hY2Nlc3MtdG9rZW46aHVudGVyMg=="
    assert "hunter2" not in str(raised.value)
    assert "[secret] has expired. You sent Basic [secret]" in str(raised.value)


def test_a_login_in_a_submodules_address_is_never_shown(tmp_path, monkeypatch):
    repository = tmp_path / "repository"
    head = commit(repository, FILES)
    write(repository, {".gitmodules": '[submodule "a"]\npath = a\nurl = http://me:hunter2@127.0.0.1:1/a\n'})
    git(repository, "update-index", "--add", ".gitmodules", "--cacheinfo", f"160000,{head},a")
    git(repository, "commit", "--quiet", "--message=submodule")
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "file")  # So that git refuses the address without trying it.

    with pytest.raises(UnavailableError, match=r"http://\[secret\]@127") as raised:
        read(f"file://{repository}")
    assert "hunter2" not in str(raised.value)


def test_a_tar_whose_first_file_starts_with_pk_is_not_taken_for_a_zip(tmp_path):
    folder = write(tmp_path / "source", FILES | {"PKG-INFO": ""})
    subprocess.run(["tar", "-cf", "../source.tar", "PKG-INFO", *FILES], cwd=folder, check=True)

    assert content(read("source.tar")) == FILES | {"PKG-INFO": ""}


def test_a_missing_source_or_dockerfile_is_named(tmp_path):
    write(tmp_path / "source", {"docker/Dockerfile": ""})

    with pytest.raises(BadInputError, match="no directory or archive at sorce"):
        read("sorce")
    with pytest.raises(BadInputError, match=r"no Dockerfile in the source source\. Did you mean docker/Dockerfile\?"):
        read("source")
