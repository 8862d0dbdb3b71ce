"""Source trees and runs for the tests of images."""

import io
import itertools
import subprocess
import tarfile
import time
from pathlib import Path

from components.core.blobs.store import open_blobs
from components.spec.load import load_spec
from components.store.run import Run


def write(root, files):
    for name, content in files.items():
        path = Path(root, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return Path(root)


def git(folder, *words):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "protocol.file.allow=always"]
    return subprocess.check_output(["git", *identity, "-C", str(folder), *words], text=True).strip()


def commit(folder, files):
    write(folder, files)
    git(folder, "init", "--quiet", "--initial-branch=main")
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--message=change")
    return git(folder, "rev-parse", "HEAD")


def files_in(archive):
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        return {member.name: tar.extractfile(member).read() for member in tar if member.isfile()}


def job_spec(*overrides):
    return load_spec("{target: {kind: job}}", overrides)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return found


class Cloud:
    """The three stand-ins, a source directory, and specs that use them."""

    def __init__(self, hub, storage, builds, folder):
        self.hub, self.storage, self.builds = hub, storage, builds
        self.base = f"{hub.address}/base:1"
        self.source = write(folder / "source", {"Dockerfile": f"FROM {self.base}\nCOPY . .\n", "train.py": "pass\n"})
        self.settings = [
            "cloud.project=p",
            "cloud.region=europe-west4",
            "image.staging=gs://bucket/staging",
            f"image.registry={hub.address}/team",
        ]
        self._numbers = itertools.count()

    def spec(self, *overrides):
        return job_spec(*self.settings, f"image.source={self.source}", *overrides)

    def trainer_spec(self, *overrides):
        return job_spec(*self.settings, f"image.base={self.base}", *overrides)

    def run(self, spec=None):
        spec = spec or self.spec()
        run = Run(open_blobs(spec.results), f"run-{next(self._numbers)}")
        run.open(spec)
        return run

    def uploaded(self, build):
        source = build["source"]["storageSource"]
        return files_in(self.storage.buckets[source["bucket"]][source["object"]])
