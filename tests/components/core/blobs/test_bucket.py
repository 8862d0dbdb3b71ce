"""Retries and error wording, over fsspec's in-memory file system."""

import os

import aiohttp
import pytest
import requests
from fsspec.implementations.memory import MemoryFileSystem
from google.auth.exceptions import TransportError

from components.core.blobs.base import StoreError
from components.core.blobs.bucket import Bucket
from components.core.blobs.bucket_errors import explain


class TokenNotRenewedError(Exception):
    code = 401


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


@pytest.mark.parametrize(
    "kind", [requests.exceptions.ProxyError, aiohttp.ClientPayloadError, TransportError, TokenNotRenewedError]
)
def test_what_gcsfs_raises_in_an_outage_is_retried_once_the_store_has_answered(bucket, monkeypatch, kind):
    def flaky(*arguments, **options):
        if errors:
            raise errors.pop()
        return b"data"

    monkeypatch.setattr(MemoryFileSystem, "cat_file", flaky)
    errors = [kind()]
    with pytest.raises(StoreError):
        bucket.read("a")
    bucket.write("a", b"data")

    errors = [kind()]
    assert bucket.read("a") == b"data"


def test_a_login_in_an_address_is_never_shown(monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://me:hun@ter2@127.0.0.1:1")
    assert "(http://[secret]@127.0.0.1:1)" in explain(aiohttp.ClientConnectionError(), "s3://results")

    with pytest.raises(StoreError, match=r"Cannot open memory://\[secret\]@results: .* no login"):
        Bucket("memory://me:hunter2@results")


def test_a_missing_s3fs_is_told_the_command_that_installs_it(monkeypatch):
    def missing(*arguments, **options):
        raise ImportError("Install s3fs to access S3")

    monkeypatch.setattr("fsspec.url_to_fs", missing)

    with pytest.raises(StoreError, match="`pip install s3fs`"):
        Bucket("s3://results")
