"""The real trainer, with Orbax, TensorStore and gcsfs, against the stand-in for Cloud Storage."""

import pytest

from tests.standins.storage import cloud_storage
from tests.trainer.hosts import run_gang
from tests.trainer.small import small
from trainer.config import Config, Drill, MeshShape
from trainer.records import EXIT_PREEMPTED, Failed, Preempted


@pytest.fixture
def storage(monkeypatch):
    with cloud_storage(monkeypatch, "bucket") as storage:
        monkeypatch.setenv("TENSORSTORE_GCS_HTTP_URL", storage.url)
        monkeypatch.setenv("GOOGLE_AUTH_TOKEN_FOR_TESTING", "token")
        monkeypatch.setenv("GCE_METADATA_ROOT", storage.address)
        monkeypatch.setenv("FSSPEC_GS_TOKEN", "anon")
        monkeypatch.setenv("FSSPEC_GCS_TOKEN", "anon")
        yield storage


def config(preempted_at=None, **changes):
    drills = (Drill(kind="preempt", host=0, step=preempted_at),) if preempted_at else ()
    return Config(training=small(checkpoints="gs://bucket/mine", steps=4, drills=drills, **changes))


def test_a_preempted_gang_resumes_and_leaves_its_neighbours_in_the_folder_alone(storage):
    neighbours = {"mine/data/a.txt": b"Some text to learn from. " * 40, "mine/compiled/a-cache": b"x"}
    objects, data = storage.buckets["bucket"], ("gs://bucket/mine/data",)
    objects |= neighbours | {"mine/4/half-written": b"x"}

    first, _ = run_gang(config(2, data=data, mesh=MeshShape(fsdp=2)), hosts=2, exit_code=EXIT_PREEMPTED)
    (second,) = run_gang(config(data=data, checkpoint_at_end=True))

    assert (list(first.losses), list(second.losses)) == ([1, 2], [3, 4])
    assert second.losses[4] < first.losses[1]
    assert neighbours.items() <= objects.items()
    assert {name.split("/")[1] for name in objects} == {"2", "4", "compiled", "data"}


def test_a_run_that_asks_for_no_checkpoints_needs_no_access_even_when_it_is_preempted(storage):
    storage.forbidden = ("GET", "POST", "DELETE")

    (host,) = run_gang(config(2), exit_code=EXIT_PREEMPTED)

    assert host.records(Preempted)[0].step == 2
    assert "Stopping without a checkpoint" in host.text


def test_a_bucket_that_can_only_be_read_fails_a_run_that_would_save_before_step_1(storage):
    storage.forbidden = ("POST", "DELETE")

    (host,) = run_gang(config(checkpoint_at_end=True), exit_code=1)

    assert "roles/storage.objectUser" in host.records(Failed)[0].message
    assert not host.losses
