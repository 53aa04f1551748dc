"""`awning simulate`, against theory, the proxy itself and libCacheSim."""

import csv
import json
import random
from collections import Counter
from xml.etree import ElementTree

import libcachesim
import pytest
from policy_modules import BUILD_TIMEOUT, BUILT_INS, rogue
from reader import Reader
from samples import frames, lay_out, numbered

from harness import run_awning

SMALL = ["--objects", 5000, "--reads", 50_000, "--object-size", 1000]
ROWS = [("a", 100), ("b", 200), ("a", 100), ("ç d", 300), ("b", 200), ("a", 100), ("a", 100)]


def simulate(*arguments):
    run = run_awning("simulate", *arguments, "--json")
    assert run.returncode == 0, run.stderr
    report = json.loads(run.stdout)
    assert all(result.pop("reads_per_second") > 0 for result in report["results"])
    return report


def by_policy(report, field="hit_ratio"):
    """For a report of one size."""
    return {result["policy"]: result[field] for result in report["results"]}


def saved(path):
    with path.open() as file:
        return [(int(row["key"]), int(row["size"])) for row in csv.DictReader(file)]


def table(header, row, end="\n"):
    return end.join([header, *(row.format(key, size) for key, size in ROWS), ""])


def oracle(policy, capacity, trace):
    """libCacheSim's hit ratio."""
    kinds = {"lru": libcachesim.LRU, "lfu": libcachesim.LFU, "s3fifo": libcachesim.S3FIFO}
    cache = kinds[policy](capacity, hashpower=14)
    hits = sum(cache.get(libcachesim.Request(obj_id=key, obj_size=size)) for key, size in trace)
    return hits / len(trace)


def assert_agrees_with_libcachesim(path, *arguments):
    report = simulate(*arguments, "--policy=lru,lfu,s3fifo", "--sizes=5%,30%", "--save-trace", path)
    trace = saved(path)
    for result in report["results"][:6]:
        expected = oracle(result["policy"], result["capacity"], trace)
        assert result["hit_ratio"] == pytest.approx(expected, abs=0.01), result
    for result, bound in zip(report["results"], report["results"][6:] * 4, strict=True):
        assert result["hit_ratio"] <= bound["hit_ratio"]


@pytest.mark.parametrize("workload", ["epochs", "zipf", "scan", "jobs"])
def test_built_ins_are_within_a_point_of_libcachesim(tmp_path, workload):
    assert_agrees_with_libcachesim(tmp_path / "trace.csv", *SMALL, "--workload", workload)


def test_built_ins_are_within_a_point_of_libcachesim_on_mixed_sizes(tmp_path):
    rng = random.Random(1)
    sizes = [rng.choice([100, 1000, 5000]) for _ in range(5000)]
    keys = rng.choices(range(5000), [(rank + 1) ** -0.8 for rank in range(5000)], k=50_000)
    (tmp_path / "mixed.csv").write_text("key,size\n" + "".join(f"{k},{sizes[k]}\n" for k in keys))
    assert_agrees_with_libcachesim(tmp_path / "trace.csv", "--trace", tmp_path / "mixed.csv")


def test_on_shuffled_epochs_keeping_is_as_good_as_belady_and_lru_is_useless():
    report = simulate(*SMALL, "--sizes", "10%")
    assert (report["reads"], report["objects"], report["bytes"]) == (50_000, 5000, 5_000_000)
    misses, ratios = by_policy(report, "misses"), by_policy(report)
    assert list(misses) == [*BUILT_INS, "belady"]
    assert misses["keep"] == misses["belady"] == 5000 + 9 * 4500
    assert ratios["shade"] > 0.085
    assert ratios["lru"] < 0.01


def test_each_workload_has_its_shape(tmp_path):
    def keys(workload):
        path = tmp_path / "trace.csv"
        simulate(*SMALL, "--workload", workload, "--policy=lru", "--sizes=1%", "--save-trace", path)
        return [key for key, _ in saved(path)]

    epochs = keys("epochs")
    assert sorted(epochs[:5000]) == sorted(epochs[5000:10_000]) == list(range(1, 5001))
    assert epochs[:5000] != epochs[5000:10_000]
    counts = [count for _, count in Counter(keys("zipf")).most_common()]
    assert [counts[0] / counts[1], counts[0] / counts[9]] == pytest.approx([2, 10], rel=0.15)
    scan = keys("scan")
    assert len(set(scan[:500])) < 250
    assert len(set(scan[500:1000])) == 500
    # The jobs read at one rate, so a dataset twice as large has half as many epochs.
    counts = sorted(Counter(keys("jobs")).values())
    assert [counts[1000], counts[3500], counts[-100]] == pytest.approx([6, 12, 24], abs=1)


def test_a_seed_fixes_the_result_and_a_saved_trace_repeats_it(tmp_path):
    common, trace = ["--policy=s3fifo", "--sizes=10%"], tmp_path / "trace.csv"
    first = simulate(*SMALL, *common, "--workload=zipf", "--seed=7", "--save-trace", trace)
    assert simulate(*SMALL, *common, "--workload=zipf", "--seed=7") == first
    assert simulate(*SMALL, *common, "--workload=zipf", "--seed=8") != first
    assert simulate(*common, "--trace", trace) == first


def test_a_parameter_reaches_the_policies_that_have_it():
    common = [*SMALL, "--workload=zipf", "--policy=lru,s3fifo", "--sizes=10%"]
    plain, tuned = by_policy(simulate(*common)), by_policy(simulate(*common, "--param=small=0.9"))
    assert tuned["lru"] == plain["lru"]
    assert tuned["s3fifo"] < plain["s3fifo"]


def test_the_table_and_the_chart_show_every_policy_at_every_size(tmp_path):
    common = [*SMALL, "--policy=lru,keep", "--sizes=50%,500kB,10%,100%"]
    run = run_awning("simulate", *common, "--chart", tmp_path / "chart.svg")
    rows = {line.split()[0]: line.split()[1:] for line in run.stdout.splitlines()[3:]}
    assert list(rows) == ["lru", "keep", "belady"]
    assert rows["keep"] == rows["belady"] == ["9.0%", "45.0%", "90.0%"]
    chart = ElementTree.parse(tmp_path / "chart.svg")
    texts = {element.text.strip() for element in chart.iterfind(".//{*}text")}
    assert texts >= {*rows, "Hit ratio (%)", "Cache size (% of the data)"}
    assert len(chart.findall(".//{*}circle")) == 9


def test_the_access_log_replays_to_what_the_proxy_hit(serve, root, tmp_path):
    keys, size, log = numbered(300), 20_000, tmp_path / "access.log"
    bucket = lay_out(root, keys, size)
    proxy = serve(root, memory="1MiB", policy="lru", access_log=log)
    trace = random.Random(3).choices(keys, [1 / rank for rank in range(1, 301)], k=1000)
    with Reader(proxy) as reader:
        hits = sum(reader.read(bucket, key, size) for key in trace)
    frames(proxy.post("/batch", {"bucket": bucket, "keys": trace[-5:]}))
    assert proxy.s3.get(bucket, "absent").status == 404
    proxy.s3.head(bucket, keys[0]).ok()
    proxy.s3.put(bucket, "written", b"x").ok()
    proxy.stop()
    report = simulate("--trace", log, "--policy=lru", "--sizes=1MiB")
    assert (report["reads"], report["objects"]) == (1005, len(set(trace)))
    assert report["bytes"] == size * len(set(trace))
    assert by_policy(report)["lru"] == pytest.approx((hits + 5) / 1005, abs=0.01)


FORMS = {
    "plain": table("key,size", "{},{}").encode(),
    "Windows": table("key,size", "{},{}", "\r\n").encode("utf-8-sig"),
    "old Mac": table("key,size", "{},{}", "\r").encode(),
    "semicolons": table("Key;Size", "{};{}").encode("cp1252"),
    "title row": table("Reads of May, node 3\n\nkey,size", "{},{}").encode(),
    "Unicode text": table("key\tsize", "{}\t{}", "\r\n").encode("utf-16"),
    "quoted": table('"key","size"', '"{}","{}"').encode(),
    "more columns": table("time,obj_size,obj_id,note", "0,{1},{0},").encode(),
    "row numbers": table("id,name,size_bytes", "0,{},{}").encode(),
    "spaces and floats": table("key, size", " {} , {}.0", "\n\n").encode(),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, form):
    (tmp_path / "trace.csv").write_bytes(FORMS[form])
    report = simulate("--trace", tmp_path / "trace.csv", "--policy=lru", "--sizes=500")
    assert (report["reads"], report["objects"], report["bytes"]) == (7, 3, 600)
    assert by_policy(report, "misses")["lru"] == 5
    assert by_policy(report, "byte_hit_ratio")["lru"] == pytest.approx(200 / 1100)


def test_a_table_without_sizes_takes_the_object_size(tmp_path):
    (tmp_path / "trace.csv").write_text(table("key", "{}"))
    report = simulate("--trace", tmp_path / "trace.csv", "--policy=lru", "--object-size=2KiB")
    assert report["bytes"] == 3 * 2048


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("Title\r\nkey,size\r\na,1\r\n\r\nb,big\r\n", 'line 5: the size "big"'),
        ("key;size\na;1.000\n", 'line 2: the size "1.000"'),
        ("key,size\na,-5\n", 'line 2: the size "-5"'),
        ("key,size\na,1\nb,1,000\n", "line 3: it has 3 fields"),
        ("key,size\n,5\n", "line 2: the key is empty"),
        ("Title\nkey,Size (KB)\na,1\n", 'line 2: the column "Size (KB)" may hold sizes'),
        ("a,1\nb,2\n", "line 1: found no header"),
        ('{"v":1,"op":"GetObject","status":200}\nWARN slow origin\n', "line 2: not a line of"),
        ("key,size\n", "it holds no reads"),
    ],
)
def test_an_error_in_a_trace_names_the_line(tmp_path, text, why):
    (tmp_path / "trace.csv").write_bytes(text.encode())
    run = run_awning("simulate", "--trace", tmp_path / "trace.csv", "--policy=lru")
    assert (run.returncode, run.stdout) == (1, "")
    assert why in run.stderr


@pytest.mark.parametrize(
    "wrong", ["--sizes=0%", "--sizes=150%", "--sizes=lots", "--objects=0", "--policy=lur"]
)
def test_wrong_usage_is_one_line(wrong):
    run = run_awning("simulate", wrong)
    assert (run.returncode, len(run.stderr.splitlines())) == (2, 1)


@pytest.mark.timeout(BUILD_TIMEOUT)
def test_a_policy_that_fails_gives_its_reason_and_no_figures():
    run = run_awning("simulate", *SMALL, "--policy", rogue(), "--param", "fault=6")
    assert (run.returncode, run.stdout) == (1, "")
    assert "rogue failed: it named victim 4000000" in run.stderr
