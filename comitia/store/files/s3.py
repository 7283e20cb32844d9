"""Files in S3, or in a server that speaks its API. The `AWS_*` variables say where, and who we are."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from urllib.parse import urlsplit

from obstore.exceptions import BaseError
from obstore.store import S3Store

from comitia.errors import UnavailableError
from comitia.store.files.artifacts import Artifacts


class S3Artifacts(Artifacts):
    """Files under a prefix of a bucket."""

    def __init__(self, url: str) -> None:
        super().__init__(url)
        parts = urlsplit(url)
        with self._explained():
            self._bucket = S3Store(
                parts.netloc,
                prefix=parts.path.strip("/"),
                retry_config={"max_retries": 5, "retry_timeout": timedelta(seconds=20)},
            )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (BaseError, PermissionError) as error:
            # What follows is the server's own body, which can quote credentials.
            reason = str(error).splitlines()[0].partition("<")[0].rstrip(": ")[:300]
            raise UnavailableError(
                f"Cannot use the files at {self.location}: {reason}. Check that the bucket exists, and "
                "AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_REGION, AWS_ENDPOINT_URL and AWS_ALLOW_HTTP."
            ) from None

    def _write(self, key: str, data: bytes) -> None:
        with self._explained():
            try:
                self._bucket.put(key, data)
            except FileNotFoundError:
                raise UnavailableError(
                    f"The bucket of {self.location} does not exist. Create it, or "
                    "correct COMITIA_ARTIFACTS_URL."
                ) from None

    def _read(self, key: str) -> bytes:
        with self._explained():
            return bytes(self._bucket.get(key).bytes())

    def _keys(self) -> list[tuple[str, int, datetime]]:
        with self._explained():
            found = self._bucket.list().collect()
        return [(item["path"], item["size"], item["last_modified"]) for item in found]

    def _written_at(self, key: str) -> datetime:
        with self._explained():
            return self._bucket.head(key)["last_modified"]

    def _delete(self, key: str) -> None:
        with self._explained():
            self._bucket.delete(key)
