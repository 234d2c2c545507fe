"""Storage in an S3 bucket. The endpoint, region and credentials come from boto3's standard settings."""

import errno
import os
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property, partial
from typing import TYPE_CHECKING, BinaryIO

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from retina_screening.storage.base import MAX_CONCURRENT_WRITES, ByteStream, StorageError

if TYPE_CHECKING:
    from types_boto3_s3 import S3Client

PROBE_NAME = "write-probe"

_CLIENT_CONFIG = Config(
    connect_timeout=5,
    read_timeout=30,
    retries={"mode": "standard", "total_max_attempts": 3},
    max_pool_connections=40,  # the size of the API's thread pool
    # Several S3-compatible servers reject the CRC headers and trailers that boto3 sends by default.
    # Without them, the request signature covers the SHA-256 of the body.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
)


class S3Storage:
    """The `Storage` implementation for a URL of the form `s3://BUCKET/PREFIX`."""

    def __init__(self, url: str) -> None:
        self._bucket, _, prefix = url.removeprefix("s3://").rstrip("/").partition("/")
        self._key_prefix = f"{prefix}/" if prefix else ""

    @cached_property
    def _client(self) -> S3Client:
        """The client, created lazily so that a command that accesses no file needs no credentials."""
        try:
            return boto3.Session().client("s3", config=_CLIENT_CONFIG)
        except ValueError:
            raise StorageError("AWS_ENDPOINT_URL must have the form https://HOST.") from None

    def write_file(self, name: str, source: BinaryIO) -> None:
        """Upload the object unless it exists."""
        key = self._key_prefix + name
        try:
            with _translate_s3_errors():
                self._client.head_object(Bucket=self._bucket, Key=key)
        except FileNotFoundError:
            # A single request: erasure cannot list the parts of an interrupted multipart upload.
            with _translate_s3_errors():
                self._client.put_object(Bucket=self._bucket, Key=key, Body=source)

    def write_files(self, contents: Mapping[str, bytes]) -> None:
        """Upload the objects concurrently. An existing one is replaced by the same content."""
        put_object = partial(self._client.put_object, Bucket=self._bucket)
        with _translate_s3_errors(), ThreadPoolExecutor(MAX_CONCURRENT_WRITES) as executor:
            list(
                executor.map(
                    lambda name: put_object(Key=self._key_prefix + name, Body=contents[name]), contents
                )
            )

    def open_file(self, name: str) -> tuple[ByteStream, int]:
        """Return the object's body and its size in bytes."""
        with _translate_s3_errors():
            response = self._client.get_object(Bucket=self._bucket, Key=self._key_prefix + name)
        return _S3BodyStream(response["Body"]), response["ContentLength"]

    def iterate_names(self, prefix: str) -> Iterator[str]:
        """Yield the name of every object that starts with `prefix`."""
        with _translate_s3_errors():
            paginator = self._client.get_paginator("list_objects_v2")
            for page in paginator.paginate(Bucket=self._bucket, Prefix=self._key_prefix + prefix):
                yield from (entry["Key"].removeprefix(self._key_prefix) for entry in page.get("Contents", []))

    def delete_by_prefix(self, prefix: str) -> None:
        """Delete every object whose name starts with `prefix`."""
        for name in self.iterate_names(prefix):
            with _translate_s3_errors():
                self._client.delete_object(Bucket=self._bucket, Key=self._key_prefix + name)

    def get_free_bytes(self) -> None:
        """Return None, because a bucket reports no capacity."""

    def check_writable(self) -> None:
        """Exercise the list, put and delete permissions on a probe object."""
        # Listing comes first: it names a missing bucket and removes a stale probe.
        self.delete_by_prefix(PROBE_NAME)
        with _translate_s3_errors():
            # `write_file` would skip the PUT while the probe of another process exists.
            self._client.put_object(Bucket=self._bucket, Key=self._key_prefix + PROBE_NAME, Body=b"probe")
            self._client.delete_object(Bucket=self._bucket, Key=self._key_prefix + PROBE_NAME)


class _S3BodyStream:
    """A response body that raises `StorageError` if the connection breaks during the download."""

    def __init__(self, body: ByteStream) -> None:
        self._body = body

    def read(self, size: int, /) -> bytes:
        with _translate_s3_errors():
            return self._body.read(size)

    def close(self) -> None:
        self._body.close()


@contextmanager
def _translate_s3_errors() -> Iterator[None]:
    try:
        yield
    except ClientError as error:
        code = error.response.get("Error", {}).get("Code")
        if code in ("NoSuchKey", "404"):  # a HEAD response has no body, so its code is the HTTP status
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT)) from error
        raise StorageError(f"The bucket returned {code} for {error.operation_name}.") from error
    except BotoCoreError as error:
        raise StorageError(f"The bucket is unreachable: {type(error).__name__}.") from error
