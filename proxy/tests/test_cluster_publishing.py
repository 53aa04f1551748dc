"""A plan is in Valkey whole or not at all, whenever its leader dies."""

import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from math import inf
from socketserver import BaseRequestHandler, ThreadingTCPServer
from threading import Thread

from sharded import KeylessJob
from test_cluster_jobs import entry, through
from test_cluster_scale import manifest, pieces_in

from harness import MIB, wait_until
from harness.cluster import Cluster
from harness.tunnel import pour
from harness.valkey import Valkey

# A plan of this many draws takes two pieces.
KEYS = 1_200_000


class Forward(BaseRequestHandler):
    def handle(self):
        with suppress(OSError), socket.create_connection(self.server.upstream) as upstream:
            Thread(target=pour, args=(upstream, self.request), daemon=True).start()
            while data := self.request.recv(1 << 16):
                self.server.left -= len(data)
                if self.server.left > 0:
                    upstream.sendall(data)


class Valve(ThreadingTCPServer):
    """Leads to Valkey. It passes on `left` more bytes, and loses those that follow."""

    daemon_threads = True

    def __init__(self, valkey):
        super().__init__(("127.0.0.1", 0), Forward)
        self.url = f"redis://127.0.0.1:{self.server_address[1]}"
        self.upstream, self.left = (valkey.host, valkey.port), inf
        Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def test_a_leader_that_dies_between_the_pieces_of_a_plan_leaves_the_old_plan(root, tmp_path):
    with (
        Valkey(tmp_path / "valkey") as valkey,
        Valve(valkey) as valve,
        Cluster(root, valkey.url, job_memory="1GiB") as cluster,
        ThreadPoolExecutor() as pool,
    ):
        (leader,), others = cluster.grow(cluster=valve.url), cluster.grow(2)
        job = KeylessJob(leader.s3, manifest(root, KEYS), manifest="manifest", sampling="uniform")
        old, stored = job.ids(0), len(pieces_in(valkey))

        valve.left = 2.5 * MIB
        asked = pool.submit(job.plan, 1)
        wait_until(lambda: valve.left < 0 and len(pieces_in(valkey)) == stored + 1, "one piece")
        leader.kill()
        assert asked.exception(), "a plan that is not stored is not handed out"

        for node in others:
            assert through(node, job).ids(0) == old
            assert entry(node, job)["epoch"] == 0
        new = job.ids(1)
        assert sorted(new) == list(range(KEYS))
        assert through(others[0], job).ids(1) == new
