"""A tar shard is scanned once for each version, and `awning index` saves a new proxy the scan."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from samples import shard, write
from sharded import BUCKET, dataset, refusal

from harness import Client, Cut, FaultyOrigin, Hold, Keys, run_awning
from harness.cluster import pooled
from harness.disk import flip_bit
from harness.store import Bucket

DATA = dataset("tar", files=8, each=200)
SHARD = DATA.size // 8
FIRST = "set/000.tar"
SUFFIX = ".awning-index"
EVERY = range(len(DATA.samples))


@pytest.fixture
def origin(cloud):
    return cloud(DATA.objects)


def index(endpoint, *flags, url=f"s3://{BUCKET}/set/", env=None):
    return run_awning("index", url, "--endpoint", endpoint, *flags, env=env)


def scans(origin, proxy, **fields):
    """A new job, and how many shards' worth of bytes it took to define it."""
    before = origin.counts()
    job = DATA.job(proxy, **fields)
    return job, round((origin.counts() - before).bytes / SHARD)


def listing(origin):
    return Bucket(Client(origin.url), BUCKET).listing()


def test_later_jobs_share_the_first_scan(serve, origin):
    proxy = serve(origin, memory="1MiB")
    first, scanned = scans(origin, proxy)
    assert scanned == 8
    proxy.admin("DELETE", f"/jobs/{first.name}").ok()
    before = origin.counts()
    second = DATA.job(proxy, sampling="stream")
    assert (second.keys, second.fingerprint) == (first.keys, first.fingerprint)
    assert DATA.job(proxy, prefix=None, keys=[FIRST]).keys == first.keys[:200]
    assert (origin.counts() - before).bytes < DATA.size / 100


def test_ranks_that_start_at_once_share_one_scan(serve, origin):
    proxy = serve(origin, memory="1MiB")
    with ThreadPoolExecutor(6) as pool:
        jobs = list(pool.map(lambda rank: DATA.job(proxy, job=f"rank-{rank}"), range(6)))
    assert len({job.fingerprint for job in jobs}) == 1
    assert origin.counts().bytes <= 1.03 * DATA.size


def test_many_shards_are_scanned_at_a_time(serve, origin):
    with FaultyOrigin(origin) as faulty, ThreadPoolExecutor(1) as pool:
        holds = {key: Hold() for key in DATA.objects}
        for key, hold in holds.items():
            faulty.inject(hold, "GET", key)
        defined = pool.submit(DATA.job, serve(faulty, origin_timeout="2m"))
        reached = all(hold.reached.wait(30) for hold in holds.values())
        for hold in holds.values():
            hold.release.set()
        assert reached
        assert len(defined.result().keys) == len(EVERY)


def test_what_the_scan_read_warms_the_cache(serve, origin):
    DATA.epoch(DATA.job(serve(origin), sampling="stream"), 0)
    assert origin.counts().bytes <= 1.03 * DATA.size


def test_a_scan_that_is_cut_off_repeats_only_that_shard(serve, origin):
    with FaultyOrigin(origin) as faulty:
        faulty.inject(Cut(SHARD // 2), "GET", FIRST, times=1)
        job, scanned = scans(origin, serve(faulty))
        assert faulty.rules[0].times == 0
        assert scanned <= 9
        DATA.check(job, EVERY)


def test_only_a_rewritten_shard_is_scanned_again(serve, origin):
    proxy = serve(origin, memory="1MiB", ttl="0")
    first = DATA.job(proxy)
    rewritten = dataset("tar", files=1, each=201, seed=1)
    origin.put(FIRST, rewritten.objects[FIRST])
    second, scanned = scans(origin, proxy)
    assert (scanned, len(second.keys)) == (1, len(first.keys) + 1)
    assert second.read([0, 200, 201]) == [*rewritten.samples[::200], DATA.samples[200]]


def test_a_scan_outlives_a_crash_with_a_state_folder(serve, origin, tmp_path):
    proxy = serve(origin, state_dir=tmp_path / "state")
    first = DATA.job(proxy)
    proxy.admin("DELETE", f"/jobs/{first.name}").ok()
    proxy.restart()
    before = origin.counts()
    second = DATA.job(proxy, sampling="stream")
    assert (origin.counts() - before).bytes < DATA.size / 100
    assert (second.keys, second.fingerprint) == (first.keys, first.fingerprint)
    DATA.epoch(second, 0)


def test_a_saved_scan_that_is_damaged_is_made_again(serve, origin, tmp_path):
    state = tmp_path / "state"
    proxy = serve(origin, state_dir=state)
    first = DATA.job(proxy)
    proxy.admin("DELETE", f"/jobs/{first.name}").ok()
    assert proxy.stop() == 0
    saved = list(state.rglob("index-*"))
    assert saved
    for path in saved:
        flip_bit(path, path.stat().st_size // 2)
    proxy.restart()
    second, scanned = scans(origin, proxy)
    assert scanned > 0
    assert second.keys == first.keys
    DATA.check(second, EVERY)


def test_a_job_in_a_cluster_is_scanned_by_one_node_only(origin, tmp_path):
    with pooled(origin, tmp_path, 2) as cluster:
        first = DATA.job(cluster.nodes[0])
        second, scanned = scans(origin, cluster.nodes[1], job=first.name)
        assert (scanned, second.keys) == (0, first.keys)
        DATA.check(second, EVERY)


def test_a_new_proxy_needs_no_scan_after_the_index_command(serve, origin):
    scanned = DATA.job(serve(origin))
    run = index(origin.url)
    assert run.returncode == 0, run.stderr
    assert listing(origin) == sorted([*DATA.objects, *(key + SUFFIX for key in DATA.objects)])
    before = origin.counts()
    job = DATA.job(serve(origin))
    assert (origin.counts() - before).bytes < DATA.size / 100
    assert (job.keys, job.fingerprint) == (scanned.keys, scanned.fingerprint)
    DATA.check(job, EVERY)


def test_the_index_is_found_for_shards_that_keys_name(serve, origin):
    DATA.index(origin)
    job, scanned = scans(origin, serve(origin), prefix=None, keys=list(DATA.objects))
    assert (scanned, len(job.keys)) == (0, len(EVERY))


def test_the_command_signs_its_requests_and_writes_through_a_proxy(serve, root):
    keys = Keys("indexer", "the-indexers-secret")
    write(root, BUCKET, DATA.objects)
    proxy = serve(root, keys=keys)
    assert index(proxy.url).returncode == 1
    run = index(proxy.url, env={"AWNING_ACCESS_KEY": keys.access, "AWNING_SECRET_KEY": keys.secret})
    assert run.returncode == 0, run.stderr
    fresh = serve(root)
    assert len(DATA.job(fresh).keys) == len(EVERY)
    assert fresh.fetched_bytes() < DATA.size / 100


def test_read_only_data_is_indexed_elsewhere(serve, root):
    write(root, BUCKET, DATA.objects)
    write(root, "notes", {})
    run = index(serve(root).url, "--to", "s3://notes/indexes")
    assert run.returncode == 0, run.stderr
    assert (root / "notes/indexes" / (FIRST + SUFFIX)).is_file()
    assert not list((root / BUCKET).rglob("*" + SUFFIX))
    fresh = serve(root)
    job = DATA.job(fresh, index="s3://notes/indexes")
    assert fresh.fetched_bytes() < DATA.size / 100
    DATA.check(job, EVERY)


def test_the_command_points_to_its_flag_when_it_may_not_write(serve, root):
    write(root, BUCKET, DATA.objects)
    run = index(serve(root, read_only=True).url)
    assert run.returncode == 1
    assert "--to" in run.stderr


def test_the_index_of_an_earlier_version_is_not_used(serve, origin):
    DATA.index(origin)
    rewritten = dataset("tar", files=1, each=200, seed=1)
    origin.put(FIRST, shard({"moved.bin": b"x" * 600})[:1536] + rewritten.objects[FIRST])
    job, scanned = scans(origin, serve(origin))
    assert (scanned, job.keys[0]) == (1, f"{FIRST}#moved")
    assert job.read([1]) == rewritten.samples[:1]


DAMAGE = {
    "empty": lambda good: b"",
    "cut": lambda good: good[:-7],
    "foreign": lambda good: b"words " * 100,
    "one-bit": lambda good: good[:-100] + bytes([good[-100] ^ 1]) + good[-99:],
    "huge-numbers": lambda good: good[:16] + b"\xff" * (len(good) - 16),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_damaged_index_is_replaced_by_a_scan(serve, origin, kind):
    DATA.index(origin)
    good = Client(origin.url).get(BUCKET, FIRST + SUFFIX).ok().body
    origin.put(FIRST + SUFFIX, DAMAGE[kind](good))
    job, scanned = scans(origin, serve(origin))
    assert (scanned, len(job.keys)) == (1, len(EVERY))
    DATA.check(job, range(200))


def test_the_command_names_a_bad_shard_and_writes_no_index_for_it(serve, origin):
    origin.put("set/odd.tar", DATA.objects[FIRST][:10_000])
    run = index(origin.url)
    assert run.returncode == 1
    assert "set/odd.tar" in run.stderr
    assert "set/odd.tar" + SUFFIX not in listing(origin)
    assert "set/odd.tar" in refusal(serve(origin), BUCKET, **DATA.fields)


def test_the_command_fails_where_there_is_no_shard(origin):
    run = index(origin.url, url=f"s3://{BUCKET}/absent/")
    assert run.returncode == 1
    assert "absent/" in run.stderr
