"""What git ignores, results stores and Git LFS files, in a build's context."""

import shutil

import pytest

from components.core.blobs.store import open_blobs
from components.core.errors import BadInputError, MeshmarkError, UnavailableError
from components.images import obtain
from components.images.host_image import obtain_image, prepare_source
from components.images.source import read_source
from tests.components.images.sources import commit, git, job_spec, write
from tests.stored_runs import open_run

FILES = {"Dockerfile": "FROM scratch\n", ".gitignore": "*.json\nbuild/\n", "train.py": "1"}
IGNORED = {"key.json": "k", "new/deep.json": "k", "new/kept.py": "", "build/a.so": "so", "build/a.o": "o"}


def files(source, *overrides):
    entries = read_source(job_spec(f"image.source={source}", *overrides)).entries
    return {each.name: each.data for each in entries if each.kind != "folder" and each.name not in FILES}


@pytest.mark.parametrize("where", ["repository", "no repository", "ignored by an outer one"])
def test_ignored_files_stay_out_unless_they_are_included(tmp_path, where):
    folder = write(tmp_path / "outer/source", FILES)
    if where == "repository":
        commit(folder, {})
    elif where != "no repository":
        commit(folder.parent, {".gitignore": "source\n"})
    write(folder, IGNORED)

    assert list(files(folder)) == ["new/kept.py"]
    assert list(files(folder, "image.include=[build/*.so, ./key.json]")) == ["build/a.so", "key.json", "new/kept.py"]
    assert list(files(folder, "image.include=build/")) == ["build/a.o", "build/a.so", "new/kept.py"]


def test_a_tracked_file_stays_and_an_inner_repository_has_its_own_rules(tmp_path):
    commit(folder := tmp_path / "source", FILES)
    write(folder, {"config.json": ""})
    git(folder, "add", "--force", "config.json")
    commit(folder / "inner", {".gitignore": "*.pem\n"})
    write(folder, {"inner/id.pem": ""})

    assert list(files(folder)) == ["config.json", "inner/.gitignore"]


def test_an_upload_and_a_revision_have_the_included_files_and_no_others(tmp_path):
    first = commit(folder := tmp_path / "source", FILES)
    write(folder, IGNORED)
    spec = job_spec(f"image.source={folder}", "image.include=build/a.so")
    upload = prepare_source(spec, open_blobs("store")).image.source

    assert list(files(upload, "image.include=build/a.so")) == ["build/a.so", "new/kept.py"]
    assert list(files(folder, "image.include=build/a.so", f"image.revision={first}")) == ["build/a.so"]


@pytest.mark.parametrize("name", ["build/missing.so", ".env"])
def test_an_included_path_that_is_not_taken_is_refused(tmp_path, name):
    with pytest.raises(BadInputError, match=f"image.include names {name}"):
        files(write(tmp_path / "source", FILES | {".env": "A=1"}), f"image.include={name}")


def test_a_build_that_fails_names_the_ignored_file_that_it_asked_for(cloud, monkeypatch):
    def fail(*_):
        raise MeshmarkError("The build failed: z.json: no such file")

    monkeypatch.setattr(obtain.CloudBuild, "build", fail)
    write(cloud.source, {".gitignore": "*.json"} | {f"{name}.json": "" for name in "abcdefz"})

    with pytest.raises(MeshmarkError, match=r"git ignores them: z.json, .* and 2 more. image.include .* build failed"):
        obtain_image(cloud.run())


def test_a_credential_is_no_build_argument(cloud):
    with pytest.raises(BadInputError, match=r"image.args.PIP_TOKEN seems to hold a credential.*image.ref"):
        obtain_image(cloud.run(cloud.spec("image.args.PIP_TOKEN=0123456789abcdef")))


@pytest.mark.parametrize("store", ["other", "."])
def test_another_specs_results_stay_out_and_the_users_files_beside_them_do_not(tmp_path, store):
    folder = write(tmp_path / "source", FILES | {".gitignore": "", f"{store}/specs/mine.yaml": "", "logs/runs/a": ""})
    open_run("hello", f"results={folder / store}").blobs.write(f"specs/{'a' * 64}.json", b"{}")

    assert [name.removeprefix("other/") for name in files(folder) if not name.endswith(".gitignore")] == [
        "logs/runs/a",
        "specs/mine.yaml",
    ]


@pytest.fixture
def with_lfs(tmp_path):
    if not shutil.which("git-lfs"):
        pytest.skip("It needs git-lfs.")
    commit(folder := tmp_path / "source", FILES)
    git(folder, "lfs", "install", "--local")
    git(folder, "lfs", "track", "*.bin")
    commit(folder, {"weights.bin": "the real bytes"})
    return folder


@pytest.mark.parametrize("form", ["{}", "file://{}"])
def test_a_revision_has_the_real_lfs_files(with_lfs, form):
    assert files(form.format(with_lfs), "image.revision=main")["weights.bin"] == b"the real bytes"


def test_a_pointer_never_passes_for_its_file(with_lfs, monkeypatch):
    write(with_lfs, {"weights.bin": git(with_lfs, "show", "HEAD:weights.bin") + "\n"})
    with pytest.raises(BadInputError, match=r"weights.bin .* is a Git LFS pointer.*git lfs pull"):
        files(with_lfs)

    monkeypatch.setattr(shutil, "which", lambda name: name == "git")
    with pytest.raises(UnavailableError, match="git-lfs is not installed"):
        files(with_lfs, "image.revision=main")


def test_the_specs_own_env_file_stays_out_whatever_its_name(tmp_path):
    folder = write(tmp_path / "source", FILES | {"settings": "UPSTREAM=a"})

    assert files(folder, f"env_file={folder}/settings") == {}


@pytest.mark.parametrize("part", [".", "part"])
def test_the_rules_of_another_users_repository_hold(tmp_path, monkeypatch, part):
    commit(top := tmp_path / "top", {".gitignore": "*.pem", f"{part}/Dockerfile": "FROM scratch\n"})
    write(top, {".git/info/exclude": "*.key", f"{part}/sub/a.pem": "", f"{part}/a.key": "", f"{part}/kept": ""})
    monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")

    assert list(files(top / part)) == ["kept"]
