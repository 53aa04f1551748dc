"""A large job is whole on two nodes. The others hold a portion, and still answer everything."""

import signal

import pytest
from samples import Job, chunks, frames, lay_out, numbered, write
from sharded import dataset
from test_cluster_jobs import DIVIDING, EVERY, SIZE, N, count, entry, report_all, through

from harness import wait_until
from harness.cluster import Cluster, address, pooled
from harness.valkey import Valkey

KINDS = ["objects", "tar", "tokens", "parquet"]


@pytest.fixture(scope="module")
def bucket(origin):
    return lay_out(origin, numbered(N), SIZE)


@pytest.fixture(scope="module")
def five(origin, tmp_path_factory):
    with pooled(origin, tmp_path_factory.mktemp("cluster"), 5, job_memory=DIVIDING) as cluster:
        yield cluster


@pytest.fixture
def valkey(tmp_path):
    with Valkey(tmp_path / "valkey") as valkey:
        yield valkey


@pytest.fixture
def four(origin, valkey):
    """They hold about a third of `bucket`."""
    with Cluster(origin, valkey.url, memory="1MiB", job_memory=DIVIDING) as cluster:
        cluster.grow(4)
        yield cluster


def roles(cluster, job):
    """The leader, its deputy and the other nodes, once they agree on that."""

    def look():
        entries = {node: entry(node, job) for node in cluster.nodes}
        if not all(entries.values()) or len({it["leader"] for it in entries.values()}) > 1:
            return None
        whole = [node for node, it in entries.items() if it["held"] == it["samples"]]
        whole.sort(key=lambda node: address(node) != entries[node]["leader"])
        is_settled = len(whole) == 2 and address(whole[0]) == entries[whole[0]]["leader"]
        return is_settled and (*whole, [node for node in entries if node not in whole])

    return wait_until(look, "two nodes to hold the job whole")


def test_what_a_node_holds_and_hears_shrinks_as_the_cluster_grows(four, bucket):
    job = Job(four.nodes[0].s3, bucket)
    _, deputy, others = roles(four, job)
    before = {node: node.metric("awning_log_bytes_total") for node in four.nodes}
    job.ids(0)
    report_all(four.nodes, job)
    heard = {node: node.metric("awning_log_bytes_total") - before[node] for node in before}
    whole = entry(deputy, job)["memory"]
    for node in others:
        assert entry(node, job)["held"] == pytest.approx(N / 4, rel=0.2)
        assert 0 < entry(node, job)["memory"] < whole / 4
        assert 0 < heard[node] < heard[deputy] / 2
        through(node, job).read(EVERY[:10])
    counts = {node: entry(node, job)["reads"] for node in others}

    four.grow(4)

    def has_shrunk():
        held = [entry(node, job)["held"] for node in roles(four, job)[2]]
        return held == pytest.approx([N / 8] * 6, rel=0.25)

    wait_until(has_shrunk, "the portions to shrink")
    assert {node: entry(node, job)["reads"] for node in others} == counts


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("sampling", ["shade", "stream"])
def test_a_node_with_a_portion_answers_as_the_leader_does(five, origin, kind, sampling):
    data = dataset(kind, files=4)
    bucket = write(origin, kind, data.objects)
    job = data.job(five.nodes[0], bucket, sampling=sampling)
    leader, _, others = roles(five, job)
    ids = list(range(0, len(data.samples), 7))
    keys = [job.keys[at] for at in ids]
    data.check(through(others[0], job), ids, report=True)
    wait_until(lambda: all(entry(it, job)["scored"] == len(ids) for it in five.nodes), "the scores")
    job.ids(0, world=5, places=[{"machine": address(node)} for node in five.nodes])

    def answers(node):
        through(node, job)
        shown = node.admin("GET", f"/jobs/{job.name}").ok().json()
        return [
            job.send(return_keys=True).ok().json()["keys"],
            job.plan(0),
            job.plan(0, save=True),
            job.plan(0, rank=3, world=5),
            job.plan(0, rank=1, world=5, return_keys=True),
            job.post("/plan", epoch=0, start=10**6).error,
            job.post("/keys", ids=ids).ok().json(),
            frames(job.post("/batch", keys=keys)),
            job.post("/batch", keys=[keys[0], "none"]).json(),
            job.post("/batch", ids=[len(data.samples)]).json(),
            [
                shown[it]
                for it in ("samples", "epoch", "coverage", "repeats", "histogram", "hardest")
            ],
            node.admin("GET", f"/scores?job={job.name}").ok().body,
        ]

    expected = answers(leader)
    assert [frame.body for frame in expected[7]] == [data.samples[at] for at in ids]
    for node in others:
        assert answers(node) == expected

    part = Job(others[1].s3, bucket, samples_of=job.name, subset=[[10, 110]])
    assert through(others[2], part).read([0, 99]) == [data.samples[10], data.samples[109]]
    for each in (job, part):
        others[0].admin("DELETE", f"/jobs/{each.name}").ok()
        assert not any(entry(node, each) for node in five.nodes)


def test_the_leader_does_not_send_the_whole_plan_to_each_rank(five, bucket):
    job = Job(five.nodes[0].s3, bucket)
    plan = job.plan(0)
    *_, others = roles(five, job)
    for node in others:
        assert through(node, job).plan(0) == plan
    before = five.total("awning_log_bytes_total")
    leader = entry(others[0], job)["leader"]
    for node in five.nodes:
        if address(node) == leader:
            node.process.send_signal(signal.SIGSTOP)
            try:
                assert [through(it, job).plan(0) for it in others * 8] == [plan] * 24
            finally:
                node.process.send_signal(signal.SIGCONT)
    assert five.total("awning_log_bytes_total") == before


@pytest.mark.parametrize(
    ("kind", "sampling"),
    [("objects", "uniform"), ("objects", "auto"), ("tar", "shade"), ("parquet", "uniform")],
)
def test_a_portion_is_enough_to_fetch_ahead_and_only_once(cloud, tmp_path, kind, sampling):
    # Large enough to be divided, and small enough to be scored.
    data = dataset(kind, files=14 if kind == "objects" else 10)
    origin = cloud(data.objects)
    data.index(origin)
    with pooled(origin, tmp_path, 4, memory="32MiB", job_memory="2MiB") as cluster:
        job, before = data.job(cluster.nodes[0], sampling=sampling), origin.counts()
        *_, others = roles(cluster, job)
        for start in range(0, len(data.samples), 64):
            for rank, node in enumerate(cluster.nodes):
                deal = {"rank": rank, "world": 4, "start": start, "count": 16, "from": 0}
                data.check(job, through(node, job).ids(0, **deal))
        assert (origin.counts() - before).bytes <= 1.05 * data.size
        assert count(cluster, "miss") < 0.25 * len(data.samples)
        assert all(entry(node, job)["origin_bytes"] > data.size / 8 for node in others)


def test_a_job_keeps_step_with_one_that_another_node_leads(four, bucket):
    first = Job(four.nodes[0].s3, bucket, sampling="stream")
    *_, others = roles(four, first)
    order = first.ids(0)
    for ids in chunks(order[:1000], 100):
        first.read(ids)
    second = Job(others[0].s3, bucket, sampling="stream", seed=1)
    assert entry(others[0], first)["held"] < N
    first.read(order[1000:1010])
    joined = [at for at in second.ids(0) if at not in set(order[:1010])][:200]
    # By chance it would be a third.
    assert len(set(joined) & set(order[1010:1700])) > 150


def test_the_deputy_takes_over_and_reads_do_not_wait_for_that(four, bucket):
    job = Job(four.nodes[0].s3, bucket)
    plan = job.plan(0)
    report_all(four.nodes, job)
    leader, deputy, others = roles(four, job)
    leader.kill()
    for node in others:
        through(node, job).read(EVERY[::30])
        assert (entry(node, job)["leader"], entry(node, job)["held"] < N) == (address(leader), True)
    assert job.plan(0) == plan
    job.plan(1)
    assert roles(four, job)[0] is deputy
    assert [entry(node, job)["scored"] for node in four.nodes] == [N] * 3


def test_a_node_reads_on_from_valkey_when_both_holders_die(four, bucket):
    job = Job(four.nodes[0].s3, bucket)
    plan = job.plan(0)
    leader, deputy, others = roles(four, job)
    leader.kill()
    deputy.kill()
    assert through(others[0], job).read(EVERY[::30]) == through(others[1], job).read(EVERY[::30])
    assert entry(others[0], job)["leader"] == address(leader), "the reads did not wait"
    job.step(EVERY[::30], SIZE)
    assert job.plan(0) == plan


def test_a_job_outlasts_the_loss_of_valkey_and_its_leader_together(four, valkey, bucket):
    job = Job(four.nodes[0].s3, bucket)
    plan = job.plan(0)
    report_all(four.nodes, job)
    leader, _, others = roles(four, job)
    leader.kill()
    valkey.stop()
    wait_until(lambda: four.total("awning_cluster_leased") == 0, "the leases to lapse")
    through(others[0], job).read(EVERY[::30])
    valkey.start()
    four.settle()
    roles(four, job)
    for node in four.nodes:
        assert (through(node, job).plan(0), entry(node, job)["scored"]) == (plan, N)


def test_new_nodes_divide_a_job_that_only_valkey_has(four, bucket):
    job = Job(four.nodes[0].s3, bucket)
    plan = job.plan(0)
    for node in four.nodes:
        node.stop()
    for node in four.grow(5):
        through(node, job).step(EVERY[::30], SIZE)
        assert job.plan(0) == plan
    assert len(roles(four, job)[2]) == 3


def test_a_plan_that_takes_a_dropped_ones_place_reaches_the_portions(five, origin):
    data = dataset("tokens", files=4)
    job = data.job(five.nodes[0], write(origin, "replanned", data.objects), sampling="stream")
    *_, others = roles(five, job)
    first = job.plan(0)
    saved = [job.plan(epoch, save=True)["plan"] for epoch in (1, 2, 3)]
    second = job.plan(0, plan=saved[0])
    assert second["ids"] != first["ids"]
    assert [through(node, job).plan(0) for node in others] == [second] * 3


def test_a_node_without_room_for_its_portion_says_so_and_still_reads(root, tmp_path):
    bucket = lay_out(root, numbered(20))
    keys = numbered(20) + numbered(100_000, "absent/")
    write(root, bucket, {"manifest": "\n".join(keys).encode()})
    with pooled(root, tmp_path, 2) as cluster:
        (cramped,) = cluster.grow(job_memory="1MiB")
        job = Job(cluster.nodes[0].s3, bucket, manifest="manifest")
        shown = wait_until(lambda: entry(cramped, job), "the job to spread")
        assert (shown["held"], shown["memory"] < 1000) == (0, True)
        wait_until(lambda: "--job-memory has no room" in cramped.log, "a warning")
        through(cramped, job).step([job.keys.index(key) for key in keys[:20]])


def test_a_deputy_without_room_says_so_and_still_takes_over(origin, valkey):
    bucket = lay_out(origin, numbered(6000))
    with Cluster(origin, valkey.url) as cluster:
        (leader,), (deputy,) = cluster.grow(), cluster.grow(job_memory="1MiB")
        job = Job(leader.s3, bucket)
        plan = job.plan(0)
        wait_until(
            lambda: "too small for this node to be a job's deputy" in deputy.log, "a warning"
        )
        leader.kill()
        job = through(deputy, job)
        job.plan(1)
        assert job.plan(0) == plan
        assert "passes --job-memory" in deputy.log
        assert "cannot bring a job up to date" not in deputy.log
