"""What clients on the proxy's own machine use: the Unix socket, and `places`."""

import http.client
import socket
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from harness import run_awning


@pytest.fixture
def socket_path():
    # The path of a Unix socket has room for about a hundred bytes, which pytest's folders can pass.
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder) / "awning.sock"


def get(path, target):
    with closing(http.client.HTTPConnection("localhost")) as connection:
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.connect(str(path))
        connection.request("GET", target)
        reply = connection.getresponse()
        return reply.read(), reply.headers["x-awning-cache"]


def test_the_socket_serves_the_same_cache_and_outlives_a_kill(serve, root, socket_path):
    (root / "data").mkdir()
    (root / "data/key").write_bytes(body := bytes(range(256)) * 9000)
    proxy = serve(root, unix_socket=socket_path)
    assert proxy.s3.request("GET", "/data/key").ok().body == body
    assert get(socket_path, "/data/key") == (body, "hit")
    proxy.restart()
    assert get(socket_path, "/data/key") == (body, "miss")
    assert (proxy.stop(), socket_path.exists()) == (0, False)


def test_a_socket_in_use_or_another_file_is_left_alone(serve, root, socket_path):
    serve(root, unix_socket=socket_path)
    (other := socket_path.with_name("notes")).write_text("mine")
    ports = ["--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"]
    for path in (socket_path, other):
        ran = run_awning("serve", "--origin", root, *ports, "--unix-socket", path)
        assert (ran.returncode, "--unix-socket" in ran.stderr) == (1, True)
    assert (socket_path.is_socket(), other.read_text()) == (True, "mine")


def test_places_keep_the_epochs_draws_and_need_an_entry_for_each_rank(serve, root):
    (root / "data").mkdir()
    proxy = serve(root, partitions=2)
    proxy.post("/job", {"job": "j", "bucket": "data", "keys": [str(n) for n in range(1000)]}).ok()
    places = [{"machine": "here", "node": 0}, {"machine": "here", "node": 1}]
    request = {"job": "j", "epoch": 0, "world": 2}
    short = proxy.post("/plan", request | {"places": places[:1]})
    assert (short.status, "places" in short.json()["error"]["message"]) == (400, True)
    shares = [
        proxy.post("/plan", request | {"rank": r, "places": places}).ok().json() for r in (0, 1)
    ]
    assert sorted(shares[0]["ids"] + shares[1]["ids"]) == list(range(1000))
