"""The proxy finds its credentials as the AWS SDKs do, and renews those that expire."""

import json
import sys
import time
from datetime import UTC, datetime

import pytest

from harness import FaultyOrigin, Keys, Refuse, Response, wait_until
from harness.store import Bucket


@pytest.fixture
def lenient(serve, root):
    """An origin that takes any signature, so that a test can see which one came."""
    (root / "data").mkdir()
    (root / "data" / "k").write_bytes(b"data")
    with FaultyOrigin(serve(root)) as origin:
        yield origin


def signed_read(serve, origin, env):
    proxy = serve(origin, env={name: str(value) for name, value in env.items()})
    assert proxy.s3.get("data", "k").body == b"data"
    return origin.seen("GET", "k")[-1]


def test_the_environment_gives_keys_token_and_region(serve, lenient):
    env = {
        "AWS_ACCESS_KEY_ID": "from-env",
        "AWS_SECRET_ACCESS_KEY": "secret",
        "AWS_SESSION_TOKEN": "token",
        "AWS_REGION": "eu-north-1",
    }
    request = signed_read(serve, lenient, env)
    assert (request.credential[0], request.credential[2]) == ("from-env", "eu-north-1")
    assert request.headers["x-amz-security-token"] == "token"


def test_a_profile_gives_keys_and_region(serve, lenient, tmp_path):
    (tmp_path / "config").write_text("[profile training]\nregion = ap-south-1\n")
    (tmp_path / "credentials").write_text(
        "[default]\naws_access_key_id = default\naws_secret_access_key = secret\n"
        "[training]\naws_access_key_id = from-profile\naws_secret_access_key = secret\n"
    )
    env = {
        "AWS_PROFILE": "training",
        "AWS_CONFIG_FILE": tmp_path / "config",
        "AWS_SHARED_CREDENTIALS_FILE": tmp_path / "credentials",
    }
    credential = signed_read(serve, lenient, env).credential
    assert (credential[0], credential[2]) == ("from-profile", "ap-south-1")


def test_a_credential_process_is_run(serve, lenient, tmp_path):
    answer = {"Version": 1, "AccessKeyId": "from-process", "SecretAccessKey": "secret"}
    (tmp_path / "issue.py").write_text(f"print({json.dumps(answer)!r})")
    (tmp_path / "config").write_text(
        f"[default]\ncredential_process = {sys.executable} {tmp_path / 'issue.py'}\n"
    )
    request = signed_read(serve, lenient, {"AWS_CONFIG_FILE": tmp_path / "config"})
    assert request.credential[0] == "from-process"


def test_a_public_bucket_is_read_without_credentials(serve, minio):
    public, private = minio.bucket({"k": b"data"}), minio.bucket({"k": b"data"})
    grant = {"Effect": "Allow", "Principal": "*", "Action": "s3:GetObject"}
    policy = {
        "Version": "2012-10-17",
        "Statement": [grant | {"Resource": f"arn:aws:s3:::{public}/*"}],
    }
    minio.s3.request("PUT", f"/{public}?policy", body=json.dumps(policy).encode()).ok()
    proxy = serve(minio.url)
    assert proxy.s3.get(public, "k").body == b"data"
    assert proxy.s3.get(private, "k").error == (403, "AccessDenied")


def test_the_credentials_of_a_client_stay_with_the_proxy(faulty_store, faulty):
    store = faulty_store(keys=Keys("client-access", "client-secret"))
    own = {"x-amz-security-token": "client-token", "cookie": "client-cookie"}
    store.put("k", b"data", own).ok()
    store.get("k", own, "tagging").ok()
    url = store.s3.boto3().generate_presigned_url(
        "get_object", {"Bucket": store.name, "Key": "k", "VersionId": "null"}
    )
    store.s3.using(None).request("GET", url.removeprefix(store.proxy.url)).ok()
    assert [r.target for r in faulty.seen() if "client-" in f"{r.target} {r.headers}"] == []


class Issuer:
    """A container's credential endpoint, served by the origin, which refuses expired tokens."""

    def __init__(self, origin, lifetime):
        self.origin, self.lifetime, self.expiries = origin, lifetime, {}
        self.env = {"AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{origin.url}/credentials"}
        origin.inject(self.issue, when=lambda request: request.target == "/credentials")
        origin.inject(Refuse(400, "ExpiredToken"), when=self.is_expired)

    def issue(self, exchange):
        token = f"token-{len(self.expiries)}"
        self.expiries[token] = int(time.time()) + self.lifetime
        expiry = datetime.fromtimestamp(self.expiries[token], UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        answer = {"AccessKeyId": "a", "SecretAccessKey": "s", "Token": token, "Expiration": expiry}
        exchange.send(Response.of(200, {}, json.dumps(answer).encode()))

    def is_expired(self, request):
        token = request.headers["x-amz-security-token"]
        return token is not None and self.expiries[token] < time.time()

    def tokens_used(self):
        return {request.headers["x-amz-security-token"] for request in self.origin.seen(key="k")}


def test_temporary_credentials_are_renewed_ahead_of_time(serve, lenient):
    issuer = Issuer(lenient, lifetime=200)
    bucket = Bucket(serve(lenient, env=issuer.env, ttl="0").s3, "data")
    wait_until(lambda: bucket.get("k").ok() and len(issuer.tokens_used()) > 1, "a second token")
    assert time.time() < issuer.expiries["token-0"]


def test_no_read_fails_while_credentials_expire(serve, lenient):
    issuer = Issuer(lenient, lifetime=3)
    bucket = Bucket(serve(lenient, env=issuer.env, ttl="0").s3, "data")
    wait_until(lambda: bucket.get("k").ok() and time.time() > issuer.expiries["token-0"] + 1)
    assert bucket.get("k").body == b"data"


def test_credentials_that_the_origin_calls_expired_are_renewed(serve, lenient):
    issuer = Issuer(lenient, lifetime=3600)
    bucket = Bucket(serve(lenient, env=issuer.env).s3, "data")
    issuer.expiries["token-0"] = 0
    assert bucket.get("k").body == b"data"


def test_a_head_that_meets_an_expired_token_renews_it(serve, lenient):
    issuer = Issuer(lenient, lifetime=3600)
    bucket = Bucket(serve(lenient, env=issuer.env).s3, "data")
    issuer.expiries["token-0"] = 0
    assert bucket.head("k").status == 200
    assert issuer.tokens_used() == {"token-0", "token-1"}


class Program:
    """A `credential_process` that counts its runs, and fails while it has no keys to give."""

    def __init__(self, folder):
        self.answer, self.runs = folder / "answer.json", folder / "runs"
        self.runs.touch()
        (folder / "issue").write_text(f"echo >> {self.runs}; cat {self.answer}")
        (folder / "config").write_text(f"[default]\ncredential_process = sh {folder / 'issue'}\n")
        self.env = {"AWS_CONFIG_FILE": str(folder / "config")}

    def give(self, access_key):
        """The keys expire so soon that a refresh is due at once."""
        expiry = datetime.fromtimestamp(time.time() + 200, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        keys = {"AccessKeyId": access_key, "SecretAccessKey": "s", "Expiration": expiry}
        self.answer.write_text(json.dumps({"Version": 1, **keys}))

    def fail(self):
        self.answer.unlink()

    def count(self):
        return len(self.runs.read_text())


def test_a_provider_that_fails_at_the_start_is_asked_again(serve, lenient, tmp_path):
    program = Program(tmp_path)
    lenient.inject(Refuse(403, "AccessDenied"), when=lambda request: not request.credential)
    began = time.monotonic()
    bucket = Bucket(serve(lenient, env=program.env).s3, "data")
    refusals = [bucket.get("k") for _ in range(30)]
    assert {refusal.status for refusal in refusals} == {503}
    assert b"no fresh credentials" in refusals[-1].body
    assert program.count() <= 3 + 2 * (time.monotonic() - began)
    program.give("late")
    wait_until(lambda: bucket.get("k").status == 200, "a signed read", timeout=20)


def test_a_provider_that_fails_at_a_refresh_is_not_replaced_by_the_next(serve, lenient, tmp_path):
    program, next_provider = Program(tmp_path), Issuer(lenient, lifetime=3600)
    program.give("first")
    proxy = serve(lenient, env=program.env | next_provider.env, ttl="0")

    def signer():
        assert proxy.s3.get("data", "k").body == b"data"
        return lenient.seen("GET", "k")[-1].credential[0]

    program.fail()
    runs = program.count()
    wait_until(lambda: signer() and program.count() >= runs + 2, "two refreshes", timeout=20)
    assert "credentials" in proxy.log
    program.give("second")
    wait_until(lambda: signer() == "second", "the new keys", timeout=20)
    assert {request.credential[0] for request in lenient.seen("GET", "k")} == {"first", "second"}
