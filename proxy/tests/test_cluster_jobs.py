"""One job, whichever node a rank talks to."""

import random
import statistics
from concurrent.futures import ThreadPoolExecutor

import pytest
from samples import Job, chunks, lay_out, numbered, unique

from harness import KIB, Keys, wait_until
from harness.cluster import address, pooled

N, SIZE = 3000, 4 * KIB
EVERY = list(range(N))
# With so little, every job here counts as large, and only two nodes hold it whole.
DIVIDING = "8MiB"


@pytest.fixture(scope="module")
def bucket(origin):
    return lay_out(origin, numbered(N), SIZE)


@pytest.fixture(scope="module", params=["1GiB", DIVIDING], ids=["whole", "divided"])
def job_memory(request):
    return request.param


@pytest.fixture(scope="module")
def cluster(origin, job_memory, tmp_path_factory):
    with pooled(origin, tmp_path_factory.mktemp("cluster"), 3, job_memory=job_memory) as cluster:
        yield cluster


@pytest.fixture
def small(origin, job_memory, tmp_path):
    """Three nodes that together hold about a quarter of `bucket`."""
    with pooled(origin, tmp_path, 3, memory="1MiB", job_memory=job_memory) as cluster:
        yield cluster


def through(node, job):
    job.client = node.s3
    return job


def entry(node, job):
    """The job in this node's status."""
    return next((it for it in node.status()["jobs"] if it["job"] == job.name), None)


def report_all(nodes, job):
    """Says that higher ids are harder, and waits until every node knows."""
    for first in range(15):
        ids = EVERY[first::15]
        through(nodes[first % len(nodes)], job).report(ids, ids)
    wait_until(lambda: all(entry(node, job)["scored"] == N for node in nodes), "the scores")


def count(cluster, *sources):
    return sum(cluster.total("awning_reads_total", source=source) for source in sources)


def test_ranks_that_ask_different_nodes_at_once_share_one_plan(cluster, bucket):
    name, nodes = unique("job"), cluster.nodes * 2

    def share(rank, epoch):
        plan = {"job": name, "epoch": epoch, "rank": rank, "world": len(nodes)}
        ids = nodes[rank].post("/plan", plan).ok().json()["ids"]
        nodes[rank].post("/importance", {"job": name, "ids": ids, "losses": ids}).ok()
        return ids

    with ThreadPoolExecutor(len(nodes)) as pool:
        definition = {"job": name, "bucket": bucket}
        replies = list(pool.map(lambda node: node.post("/job", definition).ok().json(), nodes))
        assert len({reply["fingerprint"] for reply in replies}) == 1
        assert [reply["machine"] for reply in replies] == list(map(address, nodes))
        for epoch in range(4):
            shares = list(pool.map(share, range(len(nodes)), [epoch] * len(nodes)))
            for node in cluster.nodes:
                whole = node.post("/plan", {"job": name, "epoch": epoch}).ok().json()["ids"]
                assert shares == [whole[rank :: len(nodes)] for rank in range(len(nodes))]
    for node in cluster.nodes:
        assert node.post("/plan", {"job": name, "epoch": 0}).error == (410, "PlanDropped")


def test_a_job_is_known_to_every_node_at_once_and_so_is_its_replacement(cluster, bucket):
    first, second, third = cluster.nodes
    job = Job(first.s3, bucket, keys=numbered(10))
    for node in cluster.nodes:
        through(node, job).step([9, 0], SIZE)
        assert job.send(keys=numbered(11)).error == (409, "JobConflict")
        assert job.post("/importance", ids=[10], losses=[1]).error == (400, "InvalidRequest")

    reverse = Job(second.s3, bucket, job=job.name, keys=numbered(10)[::-1], replace=True)
    for node in (third, first, second):
        through(node, reverse).step([9, 0], SIZE)
        stale = reverse.post("/batch", ids=[0], fingerprint=job.fingerprint)
        assert stale.error == (409, "FingerprintMismatch")

    third.admin("DELETE", f"/jobs/{job.name}").ok()
    for node in cluster.nodes:
        assert through(node, job).post("/plan", epoch=0).error == (404, "UnknownJob")
    wait_until(lambda: not any(entry(node, job) for node in cluster.nodes), "the copies to go")


def test_an_installed_plan_and_a_jobs_parameters_reach_every_node(cluster, bucket):
    job = Job(cluster.nodes[0].s3, bucket, keys=numbered(4))
    through(cluster.nodes[1], job).plan(5, ids=[3, 3, 0, 1], weights=[0.5, 0.5, 1, 2])
    for repeats, node in enumerate(cluster.nodes, 3):
        plan = through(node, job).plan(5)
        assert (plan["ids"], plan["weights"]) == ([3, 3, 0, 1], [0.5, 0.5, 1, 2])
        assert job.post("/plan", epoch=5, ids=[0, 1, 2, 3]).error == (409, "PlanConflict")
        node.admin("PUT", f"/jobs/{job.name}/params", {"repeats": repeats}).ok()
        wait_until(
            lambda repeats=repeats: all(
                entry(it, job)["params"]["repeats"] == repeats for it in cluster.nodes
            )
        )


def test_a_job_belongs_to_its_key_on_every_node(origin, bucket, tmp_path):
    ann, bob = Keys("ann", "anns-long-secret"), Keys("bob", "bobs-long-secret")
    config = tmp_path / "awning.toml"
    table = '[[keys]]\naccess_key = "{}"\nsecret_key = "{}"\n'
    config.write_text(table.format(*ann) + table.format(*bob))
    with pooled(origin, tmp_path, 2, config=config) as cluster:
        job = Job(cluster.nodes[0].s3.using(ann), bucket, keys=numbered(4))
        for node in cluster.nodes:
            job.client = node.s3.using(bob)
            assert job.post("/plan", epoch=0).status == 403
            assert job.post("/importance", ids=[0], losses=[1]).status == 403
            assert job.post("/batch", ids=[0]).status == 403
            assert job.send(replace=True, seed=1).status == 403
            job.client = node.s3.using(ann)
            assert sorted(job.ids(0)) == [0, 1, 2, 3]


def test_scores_reach_the_owners_and_plans_know_the_whole_pool(small, bucket):
    job = Job(small.nodes[0].s3, bucket)
    report_all(small.nodes, job)
    # Without scores, the caches would keep the low ids, which come first.
    for ids in chunks(EVERY, 100):
        job.read(ids)
    hard, fetches = EVERY[-300:], small.fetches()
    through(small.nodes[1], job).read(hard)
    assert small.fetches() - fetches < 30

    job.ids(0)
    draws = through(small.nodes[2], job).ids(1)
    drawn = [draws.count(sample) for sample in hard]
    assert sum(times == 1 for times in drawn) < 30, "SHADE repeats each draw that is cached"


def test_reports_without_a_job_reach_the_owners(small, bucket):
    keys = numbered(N)
    for epoch in range(5):
        order = random.Random(epoch).sample(keys, N)
        for step, batch in enumerate(map(sorted, chunks(order, 100))):
            node = small.nodes[step % 3]
            node.post("/batch", {"bucket": bucket, "keys": batch}).ok()
            node.post("/importance", {"bucket": bucket, "keys": batch, "losses": EVERY[:100]}).ok()
    fetches = small.fetches()
    small.nodes[0].post("/batch", {"bucket": bucket, "keys": keys[-300:]}).ok()
    assert small.fetches() - fetches < 60  # Chance would fetch 225.


def test_carousel_turns_the_pool_as_one_cache_and_deals_each_rank_its_own(small, bucket):
    job = Job(small.nodes[0].s3, bucket, sampling="carousel", epochs=8)
    places = [{"machine": address(node)} for node in small.nodes]
    distinct = 0
    for epoch in range(3):
        shares = [
            through(node, job).ids(epoch, rank=rank, world=3, places=places)
            for rank, node in enumerate(small.nodes)
        ]
        distinct += len(set().union(*shares))
        for step in zip(*(chunks(share, 20) for share in shares), strict=True):
            for node, ids in zip(small.nodes, step, strict=True):
                through(node, job).step(ids, SIZE)
    assert count(small, "hit") >= 0.8 * count(small, "hit", "peer")
    assert count(small, "prefetched") > count(small, "miss")
    assert distinct < 0.5 * 3 * N
    assert small.fetches() <= distinct, "a sample stays cached from its first draw to its last"


def test_another_node_takes_over_with_the_frozen_plans_and_the_scores(origin, bucket, tmp_path):
    with pooled(origin, tmp_path, 3, memory="1MiB") as cluster:
        # Nothing is read, so only the scores shape the plans.
        job = Job(cluster.nodes[0].s3, bucket)
        frozen = [job.plan(epoch) for epoch in range(2)]
        report_all(cluster.nodes, job)
        for _ in range(2):
            leader = wait_until(lambda: entry(cluster.nodes[0], job)["leader"], "a leader")
            next(node for node in cluster.nodes if address(node) == leader).kill()
            epoch = len(frozen)
            frozen.append(through(cluster.nodes[-1], job).plan(epoch))
            for node in cluster.nodes:
                assert [through(node, job).plan(at) for at in range(epoch - 2, epoch + 1)] == (
                    frozen[-3:]
                )
            assert entry(cluster.nodes[-1], job)["leader"] in map(address, cluster.nodes)

        # Valkey alone holds enough.
        cluster.nodes[0].kill()
        (heir,) = cluster.grow()
        assert through(heir, job).plan(3) == frozen[3]
        later = [at for epoch in range(4, 12) for at in job.ids(epoch)]
        assert statistics.fmean(later) / N > 0.52
