"""The way to one proxy, with no need for torch."""

import os
import secrets
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, SupportsFloat

from ._definition import job_settings, source_fields
from ._frames import read_keys
from ._job import Job, create_job
from ._lists import float_list, key_list
from ._origins import Url, as_s3
from ._signing import find_signer
from ._transport import Transport

_DEFAULT_ENDPOINT = "http://127.0.0.1:8640"
_started: tuple[str, str, str] | None = None
_admin_socket: str | None = None


def use_by_default(endpoint: str, access_key: str, secret_key: str, admin: str | None) -> None:
    """Make this the proxy of every later client that is given no endpoint."""
    global _started, _admin_socket
    _started, _admin_socket = (endpoint, access_key, secret_key), admin


def locate(url: Url, client: "Client | None") -> str:
    """`url` as `s3://bucket/path`. A started proxy adds any other kind as an origin."""
    transport = (client or Client())._transport
    is_started = _started is not None and transport.endpoint == _started[0]
    return as_s3(url, _admin_socket if is_started else None, transport.timeout)


class Client:
    """Talks to a proxy's training routes.

    Threads may share a client, and it survives fork and pickle.

    Args:
        endpoint: The proxy's data port, or its socket as `unix:///path`. By default that of
            `awning.start`, or `AWNING_ENDPOINT`, or `http://127.0.0.1:8640`.
        access_key: With `secret_key`, signs requests. By default `AWNING_ACCESS_KEY` and
            `AWNING_SECRET_KEY`, or `AWS_ACCESS_KEY_ID` and `AWS_SECRET_ACCESS_KEY`, or none.
        ca_bundle: A PEM file of authorities to trust. By default `AWS_CA_BUNDLE`, or the system's.
        timeout: How many seconds a proxy may be silent, or fail, before `UnavailableError`.
    """

    def __init__(
        self,
        endpoint: str | None = None,
        *,
        access_key: str | None = None,
        secret_key: str | None = None,
        ca_bundle: str | os.PathLike[str] | None = None,
        timeout: float = 60.0,
    ) -> None:
        if _started and endpoint in (None, _started[0]):
            endpoint, access_key, secret_key = _started
        self._transport = Transport(
            endpoint or os.environ.get("AWNING_ENDPOINT") or _DEFAULT_ENDPOINT,
            find_signer(access_key, secret_key),
            os.fspath(ca_bundle or os.environ.get("AWS_CA_BUNDLE", "")) or None,
            timeout,
        )

    @property
    def endpoint(self) -> str:
        return self._transport.endpoint

    def job(
        self,
        name: str,
        url: Url,
        *,
        keys: Iterable[str] | None = None,
        manifest: str | None = None,
        suffixes: str | Iterable[str] | None = None,
        format: Literal["objects", "tar", "parquet", "tokens"] = "objects",
        columns: Sequence[str] | None = None,
        length: int | None = None,
        dtype: str | None = None,
        stride: int | None = None,
        sampling: str = "policy",
        params: Mapping[str, Any] | None = None,
        seed: int = 0,
        epochs: int | None = None,
        run: str | None = None,
    ) -> Job:
        """Index the samples under `url` as the job `name`, which replaces any job of that name.

        Args:
            url: `s3://bucket/folder`. After `awning.start`, also any other URL or a path.
            keys: The samples' whole keys in the bucket, in place of a listing of the folder.
            manifest: An object in the bucket that lists them, in place of a listing.
            suffixes: Only keys that end so, in any letter case.
            format: Other than `"objects"`, the objects are files that hold many samples.
            columns: For `"parquet"`, as in `ParquetDataset`.
            length: For `"tokens"`, with `dtype` and `stride`, as in `TokenDataset`.
            sampling: `"policy"` for the proxy's policy, `"uniform"`, or a policy's name.
            params: That policy's parameters, for this job.
            epochs: The run's length, so that the policy can cover the data by its end.
            run: Calls with the same arguments and the same `run` share one job, with its scores
                and plans. Without it, the job starts afresh.
        """
        options = {"columns": columns, "length": length, "dtype": dtype, "stride": stride}
        source = source_fields(locate(url, self), keys, manifest, suffixes, format, **options)
        settings = job_settings(sampling, params, seed, epochs)
        settings["run"] = secrets.token_hex(6) if run is None else run
        return create_job(self._transport, name, source, settings)

    def read(self, bucket: str, keys: Iterable[str]) -> list[bytes]:
        """The bytes of these objects, in order."""
        return read_keys(self._transport, bucket, key_list(keys))

    def report(self, bucket: str, keys: Iterable[str], losses: Iterable[SupportsFloat]) -> None:
        """Send one minibatch's per-sample losses without a job, to steer eviction only."""
        body = {"bucket": bucket, "keys": key_list(keys), "losses": float_list(losses, "losses")}
        self._transport.post_json("/importance", body)

    def close(self) -> None:
        """Close the idle connections. A later request opens a new one."""
        self._transport.close()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"awning.Client({self.endpoint!r})"
