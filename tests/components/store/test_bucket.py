"""Retries and error wording, over fsspec's in-memory file system."""

import os

import pytest
from fsspec.implementations.memory import MemoryFileSystem

from components.store.blobs import StoreError
from components.store.bucket import Bucket


@pytest.fixture
def bucket():
    return Bucket(f"memory://{os.urandom(4).hex()}")


def test_a_create_whose_reply_was_lost_is_retried_and_knows_that_it_won(bucket, monkeypatch):
    real, replies = MemoryFileSystem.pipe_file, [ConnectionResetError(), None, None]

    def flaky(*arguments, **options):
        real(*arguments, **options)
        if error := replies.pop(0):
            raise error

    monkeypatch.setattr(MemoryFileSystem, "pipe_file", flaky)

    assert bucket.create("a/b", b"mine")
    assert not bucket.create("a/b", b"theirs")
    assert (bucket.read("a/b"), bucket.children("a"), bucket.read("a/c")) == (b"mine", ["b"], None)


def test_a_refusal_is_not_retried_and_names_the_object(bucket, monkeypatch):
    calls = []

    def refuse(*arguments, **options):
        calls.append(arguments)
        raise PermissionError("no storage.objects.create")

    monkeypatch.setattr(MemoryFileSystem, "pipe_file", refuse)

    with pytest.raises(StoreError, match=r"Cannot write memory://\w+/a: no storage.objects.create"):
        bucket.write("a", b"")
    assert len(calls) == 1
