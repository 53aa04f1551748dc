"""TLS on both ports and towards the origin."""

import http.client
import ssl
from contextlib import closing
from dataclasses import replace

import pytest

from harness import MIB, Authority, Client, Response, wait_until
from harness.store import Store, noise


def trusts(client):
    try:
        return client.request("GET", "/healthz").status > 0
    except ssl.SSLCertVerificationError:
        return False


def test_both_ports_speak_tls_and_nothing_else(new_store, authority, tmp_path):
    store = new_store(tls=authority.issue(tmp_path / "tls"))
    data = noise(2 * MIB + 1)
    store.put("k", data).ok()
    assert [response.body == data for response in store.reads("k")] == [True] * 4
    assert store.proxy.cli("status").returncode == 0

    for url in (store.proxy.url, store.proxy.admin_url):
        assert url.startswith("https://")
        with pytest.raises((ConnectionError, http.client.HTTPException)):
            Client(url.replace("https", "http")).request("GET", "/healthz")
    assert store.get("k").body == data


def test_a_new_certificate_is_picked_up_and_connections_stay(serve, root, authority, tmp_path):
    proxy = serve(root, tls=authority.issue(tmp_path / "tls"))
    successor = Authority(tmp_path / "successor")
    clients = [Client(url, ca=successor.ca) for url in (proxy.url, proxy.admin_url)]
    assert not any(map(trusts, clients))

    with closing(proxy.s3.connect()) as connection:
        connection.connect()
        successor.issue(tmp_path / "tls")
        wait_until(lambda: all(map(trusts, clients)), "the new certificate")
        connection.request("GET", "/")
        assert Response.read(connection.getresponse()).status == 200


def test_a_broken_certificate_leaves_the_old_one_in_use(serve, root, authority, tmp_path):
    certificate = authority.issue(tmp_path / "tls")
    proxy = serve(root, tls=certificate)
    logged = len(proxy.log)
    certificate.key.write_bytes(authority.issue(tmp_path / "other").key.read_bytes())
    wait_until(lambda: "certificate" in proxy.log[logged:], "a warning")
    assert trusts(proxy.s3)

    successor = Authority(tmp_path / "successor")
    successor.issue(tmp_path / "tls")
    assert wait_until(lambda: trusts(replace(proxy.s3, ca=successor.ca)), "the new certificate")


@pytest.mark.parametrize("given_by", ["flag", "environment"])
def test_an_https_origin_is_trusted_through_a_custom_ca(serve, tls_minio, given_by):
    options = {"origin_ca": None, "env": {"AWS_CA_BUNDLE": str(tls_minio.ca)}}
    store = Store.new(serve(tls_minio, **({} if given_by == "flag" else options)), tls_minio)
    data = noise(2 * MIB + 1)
    store.put("k", data).ok()
    assert store.held("k") == store.get("k").body == data


def test_an_origin_with_an_unknown_certificate_is_not_read(serve, tls_minio):
    store = Store.new(serve(tls_minio, origin_ca=None), tls_minio)
    store.plant("k", b"data")
    response = store.get("k")
    assert (response.status, b"certificate" in response.body) == (503, True)
