"""Every way of signing and addressing a request works, and a cached object needs it no less."""

import base64
import hmac
import socket
from datetime import UTC, datetime, timedelta
from email.utils import formatdate
from urllib.parse import urlsplit

import h2.connection
import h2.events
import pytest

from harness import MIB, Keys, Response
from harness.signing import Signer
from harness.store import VIA_S3S, noise

KEY = "x+y z/고양이.png"
PATHS = ["", f"?{VIA_S3S}"]


@pytest.fixture
def cached(store):
    store.cache(KEY, b"data")
    return store


def presigned_by_boto3(store, version, operation, seconds=600):
    url = store.s3.boto3(signature_version=version).generate_presigned_url(
        operation, {"Bucket": store.name, "Key": KEY}, ExpiresIn=seconds
    )
    return f"{urlsplit(url).path}?{urlsplit(url).query}"


@pytest.mark.parametrize(("version", "mark"), [(None, "AWSAccessKeyId="), ("s3v4", "X-Amz-Date=")])
def test_a_presigned_url_reads_and_writes(store, version, mark):
    anyone = store.s3.using(None)
    target = presigned_by_boto3(store, version, "get_object")
    assert mark in target
    anyone.request("PUT", presigned_by_boto3(store, version, "put_object"), body=b"data").ok()
    for source in ("miss", "hit"):
        response = anyone.request("GET", target)
        assert (response.body, response.source) == (b"data", source)
    assert anyone.request("GET", target, {"range": "bytes=1-2"}).body == b"at"


@pytest.mark.parametrize("version", [None, "s3v4"])
def test_a_presigned_url_allows_only_what_was_signed(cached, version):
    anyone = cached.s3.using(None)
    cached.cache(KEY.replace("png", "jpg"), b"other")
    target = presigned_by_boto3(cached, version, "get_object")
    for method, changed in [
        ("GET", target.replace(".png", ".jpg")),
        ("GET", f"{target}&response-content-type=text%2Fhtml"),
        ("DELETE", target),
    ]:
        assert anyone.request(method, changed).error == (403, "SignatureDoesNotMatch")
    assert cached.held(KEY) == b"data"


@pytest.mark.parametrize("version", [None, "s3v4"])
def test_a_presigned_put_cannot_be_turned_into_a_copy(cached, version):
    cached.plant("private", b"secret")
    target = presigned_by_boto3(cached, version, "put_object")
    headers = {"x-amz-copy-source": cached.path("private")}
    assert cached.s3.using(None).request("PUT", target, headers).status == 403
    assert cached.held(KEY) == b"data"


def test_a_presigned_url_works_until_it_expires(cached):
    anyone = cached.s3.using(None)

    def signed_an_hour_ago(seconds):
        signer = Signer(cached.s3.keys, at=datetime.now(UTC) - timedelta(hours=1))
        return signer.presign("GET", cached.path(KEY), anyone.host, seconds)

    assert anyone.request("GET", signed_an_hour_ago(7200)).body == b"data"
    for target in (signed_an_hour_ago(3000), presigned_by_boto3(cached, None, "get_object", -5)):
        assert anyone.request("GET", target).error == (403, "AccessDenied")


@pytest.mark.parametrize("query", PATHS)
def test_a_request_needs_a_valid_signature(cached, query):
    access, secret = cached.s3.keys
    for keys, code in [
        (None, "AccessDenied"),
        (Keys(access, "wrong"), "SignatureDoesNotMatch"),
        (Keys("unknown", secret), "InvalidAccessKeyId"),
    ]:
        client = cached.s3.using(keys)
        for key in (KEY, "missing"):
            assert client.get(cached.name, key, query=query).error == (403, code)
            assert client.head(cached.name, key, query=query).status == 403
        assert client.request("GET", f"/{cached.name}{query}").error == (403, code)
        assert client.put(cached.name, KEY, b"other").error == (403, code)
    assert cached.held(KEY) == b"data"


@pytest.mark.parametrize("query", PATHS)
def test_a_signature_covers_its_key_method_and_headers(cached, query):
    cached.cache("other", b"other")
    target, anyone = cached.path(KEY) + query, cached.s3.using(None)
    signed = cached.s3.sign("GET", target, {"range": "bytes=0-1"})
    assert anyone.request("GET", target, signed).body == b"da"
    for method, path, headers in [
        ("GET", cached.path("other") + query, signed),
        ("HEAD", target, signed),
        ("GET", target, signed | {"range": "bytes=0-3"}),
        ("GET", target, signed | {"host": "localhost"}),
    ]:
        assert anyone.request(method, path, headers).status == 403


def test_a_header_that_the_signature_leaves_out_is_refused(cached):
    cached.plant("private", b"secret")
    target = cached.path(KEY)
    headers = cached.s3.sign("PUT", target) | {"x-amz-copy-source": cached.path("private")}
    assert cached.s3.using(None).request("PUT", target, headers).error == (403, "AccessDenied")
    assert cached.held(KEY) == b"data"


@pytest.mark.parametrize("query", PATHS)
@pytest.mark.parametrize(("minutes", "status"), [(-20, 403), (-5, 200), (5, 200), (20, 403)])
def test_a_clock_may_be_off_by_a_quarter_of_an_hour(cached, query, minutes, status):
    target = cached.path(KEY) + query
    signer = Signer(cached.s3.keys, at=datetime.now(UTC) + timedelta(minutes=minutes))
    headers = cached.s3.sign("GET", target, signer=signer)
    response = cached.s3.using(None).request("GET", target, headers)
    assert response.error == (status, "RequestTimeTooSkewed" if status == 403 else None)


@pytest.mark.parametrize("query", PATHS)
def test_a_client_may_sign_for_any_region(cached, query):
    target = cached.path(KEY) + query
    for region in ("eu-west-1", "auto", "us-east-1"):
        headers = cached.s3.sign("GET", target, signer=Signer(cached.s3.keys, region))
        assert cached.s3.using(None).request("GET", target, headers).body == b"data"


@pytest.mark.parametrize("query", ["", "?X-Amz-Signature=x&X-Amz-SignedHeaders=host"])
def test_a_version_2_header_signature_is_refused(store, query):
    store.cache("k", b"data")
    (access, secret), date = store.s3.keys, formatdate(usegmt=True)
    text = f"GET\n\n\n{date}\n{store.path('k')}"
    signature = base64.b64encode(hmac.digest(secret.encode(), text.encode(), "sha1")).decode()
    headers = {"date": date, "authorization": f"AWS {access}:{signature}"}
    assert store.s3.using(None).get(store.name, "k", headers, query).error == (
        400,
        "InvalidRequest",
    )


@pytest.mark.parametrize(
    "authorization",
    [
        "",
        "Bearer token",
        "AWS4-HMAC-SHA256",
        "AWS4-HMAC-SHA256 Credential=, SignedHeaders=, Signature=",
        "AWS4-HMAC-SHA256 Credential=client-access/1/2/s3/aws4_request, SignedHeaders=é,Signature",
    ],
)
def test_a_malformed_authorization_is_refused(cached, authorization):
    headers = cached.s3.sign("GET", cached.path(KEY)) | {"authorization": authorization}
    assert cached.s3.using(None).request("GET", cached.path(KEY), headers).status in (400, 403)


@pytest.mark.parametrize("port", ["", ":8640"])
def test_a_bucket_may_be_named_in_the_host(store, port):
    host = {"host": f"{store.name}.s3.test{port}"}
    store.s3.request("PUT", "/folder/k", host, b"data").ok()
    assert store.held("folder/k") == b"data"
    for query, source in (("", "miss"), ("", "hit"), (f"?{VIA_S3S}", "hit")):
        response = store.s3.request("GET", f"/folder/k{query}", host)
        assert (response.body, response.source) == (b"data", source)
    assert store.get("folder/k").source == "hit"
    listing = store.s3.request("GET", "/?list-type=2", host).ok().xml()
    assert listing.findtext("Contents/Key") == "folder/k"


def test_a_host_under_the_domain_is_not_read_as_path_style(store):
    store.cache("k", b"path style")
    store.cache(f"{store.name}/k", b"virtual host")
    response = store.s3.request("GET", store.path("k"), {"host": f"{store.name}.s3.test"})
    assert response.body == b"virtual host"


@pytest.mark.parametrize("host", ["s3.test", "awning", "awning:8640", "awning.default.svc"])
@pytest.mark.parametrize("query", PATHS)
def test_a_service_name_is_not_taken_for_a_bucket(cached, host, query):
    assert cached.s3.request("GET", cached.path(KEY) + query, {"host": host}).body == b"data"


def over_http2(client, method, target, body=b""):
    """HTTP/2 has no Host header: the signed host travels as `:authority`."""
    headers = client.sign(method, target, {"content-length": str(len(body))}, body)
    pseudo = {":method": method, ":scheme": "http", ":authority": headers.pop("host")}
    connection = h2.connection.H2Connection()
    connection.initiate_connection()
    connection.send_headers(1, [*pseudo.items(), (":path", target), *headers.items()])
    connection.send_data(1, body, end_stream=True)
    head, received = {}, b""
    with socket.create_connection(("127.0.0.1", urlsplit(client.url).port), 60) as wire:
        while True:
            wire.sendall(connection.data_to_send())
            data = wire.recv(1 << 16)
            assert data, "the proxy hung up"
            for event in connection.receive_data(data):
                if isinstance(event, h2.events.ResponseReceived):
                    head = {name.decode(): value.decode() for name, value in event.headers}
                elif isinstance(event, h2.events.DataReceived):
                    received += event.data
                    connection.acknowledge_received_data(event.flow_controlled_length, 1)
                elif isinstance(event, h2.events.StreamEnded):
                    return Response.of(int(head.pop(":status")), head, received)


def test_a_client_on_http2_signs_its_authority(store):
    over_http2(store.s3, "PUT", store.path(KEY), b"data").ok()
    for query, source in (("", "miss"), ("", "hit"), (f"?{VIA_S3S}", "hit")):
        response = over_http2(store.s3, "GET", store.path(KEY) + query)
        assert (response.body, response.source) == (b"data", source)
    head = over_http2(store.s3, "HEAD", store.path(KEY))
    assert (head.headers["content-length"], head.body) == ("4", b"")
    assert over_http2(store.s3, "HEAD", store.path("missing")).error == (404, None)

    large = store.plant("large", noise(2 * MIB + 1))
    assert over_http2(store.s3, "GET", store.path("large")).body == large
    impostor = store.s3.using(Keys(store.s3.keys.access, "wrong"))
    assert over_http2(impostor, "GET", store.path(KEY)).status == 403
