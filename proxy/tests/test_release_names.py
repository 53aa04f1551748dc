"""The released commands, flags, routes and metrics are all still there. More may be added.

`release/flags.json`, `routes.json` and `metrics.json` were recorded by running this file with the
released binary, as `released.py` describes.
"""

import re
import tempfile
from collections import defaultdict
from pathlib import Path

import pytest
from policy_modules import LRU
from released import record, recorded
from samples import lay_out, numbered, shard, write

from harness import Proxy, run_awning, wait_until
from harness.cluster import pooled
from harness.disk import wait_for_disk

KEYS = numbered(4)
# The values of other labels depend on the machine, or on a choice that a release may change.
FIXED_LABELS = {"source", "tier", "kind", "locality", "outcome", "role"}


def commands_and_flags(*command):
    """For this command and each below it, the flags, variables and choices that its help names."""
    run = run_awning(*command, "--help", env={"COLUMNS": "1000"})
    assert run.returncode == 0, run.stderr
    names = set(re.findall(r"\[(env: \w+)", run.stdout))
    for short, flag, value in re.findall(r"^ {2,6}(-\w, )?(--[\w-]+)( <)?", run.stdout, re.M):
        names.add(f"{flag} VALUE" if value else flag)
        if short:
            names.add(short + flag)
    for choices in re.findall(r"\[possible values: (.*?)\]", run.stdout):
        names |= {f"choice {choice}" for choice in choices.split(", ")}
    names |= {f"choice {choice}" for choice in re.findall(r"^ +- ([\w-]+)", run.stdout, re.M)}
    found = {" ".join(["awning", *command]): sorted(names)}
    listed = run.stdout.partition("Commands:\n")[2].partition("\n\n")[0]
    for name in re.findall(r"^  ([\w-]+)", listed, re.M):
        if name != "help":
            found |= commands_and_flags(*command, name)
    return found


def fields_of(value, path=""):
    if isinstance(value, dict):
        for name, inner in value.items():
            yield f"{path}.{name}"
            yield from fields_of(inner, f"{path}.{name}")
    elif isinstance(value, list):
        for inner in value:
            yield from fields_of(inner, f"{path}[]")


def names_in(response):
    """A reply's status, its error code, its own headers and the fields of its JSON."""
    status, code = response.error
    names = {f"status {status} {code}" if code else f"status {status}"}
    names |= {name for name in response.headers if name.startswith(("x-awning", "x-amz-request"))}
    if response.headers.get_content_type() == "application/json":
        names |= set(fields_of(response.json()))
    return sorted(names)


def training_replies(proxy, bucket):
    """Every field of every request is sent once, since an unknown field is an error."""
    job = {"job": "all", "bucket": bucket, "prefix": "train/", "suffixes": ["0", "1", "2", "3"]}
    job |= {"sampling": "carousel", "params": {"fetch": 0.5}, "seed": 1, "epochs": 9, "run": "a"}
    defined = proxy.post("/job", job | {"replace": True, "wait": True, "return_keys": True})
    yield "POST /job", defined
    for name, source in [("keys", KEYS), ("manifest", "manifest"), ("samples_of", "all")]:
        definition = {"job": name, "bucket": bucket, name: source}
        yield f"POST /job with {name}", proxy.post("/job", definition)
    tar = {"job": "tar", "bucket": bucket, "keys": ["0.tar"], "format": "tar"}
    yield "POST /job of shards", proxy.post("/job", tar)
    yield "POST /job in conflict", proxy.post("/job", job | {"seed": 2})
    yield "POST /job with an unknown field", proxy.post("/job", job | {"no such field": 1})

    named = {"job": "all", "fingerprint": defined.json().get("fingerprint")}
    share = {"rank": 1, "world": 2, "start": 1, "places": [{"machine": "a", "node": 0}] * 2}
    yield "POST /plan", proxy.post("/plan", named | share | {"epoch": 0, "return_keys": True})
    binary = {"accept": "application/octet-stream"}
    yield "POST /plan in binary", proxy.post("/plan", named | {"epoch": 1}, binary)
    own = {"ids": [0, 0, 1, 2], "weights": [0.5, 0.5, 1, 2]}
    yield "POST /plan to install", proxy.post("/plan", named | own | {"epoch": 2})
    yield "POST /plan in conflict", proxy.post("/plan", named | {"epoch": 2, "ids": [3] * 4})
    proxy.post("/plan", named | {"epoch": 3}).ok()
    yield "POST /plan that was dropped", proxy.post("/plan", named | {"epoch": 0})
    yield "POST /plan of no job", proxy.post("/plan", {"job": "none", "epoch": 0})
    other = {"job": "all", "fingerprint": "other", "epoch": 3}
    yield "POST /plan of other samples", proxy.post("/plan", other)

    losses = {"ids": [0, 1], "losses": [1, 2]}
    by_key = {"bucket": bucket, "keys": KEYS}
    yield "POST /importance", proxy.post("/importance", named | losses)
    yield "POST /importance in batches", proxy.post("/importance", named | {"batches": [losses]})
    yield "POST /importance by key", proxy.post("/importance", by_key | {"losses": [1, 2, 3, 4]})
    yield "POST /batch", proxy.post("/batch", named | {"ids": [0, 1]})
    yield "POST /batch by key", proxy.post("/batch", by_key)
    wait_for_disk(proxy, len(KEYS))
    yield "POST /locate", proxy.post("/locate", named | {"ids": [0, 1]})
    located = proxy.post("/locate", by_key)
    yield "POST /locate by key", located
    yield "POST /release", proxy.post("/release", {"lease": located.json().get("lease")})
    yield "GET an object", proxy.s3.get(bucket, KEYS[0])


def admin_replies(proxy, bucket):
    prefix = {"bucket": bucket, "prefix": "train/"}
    for method, route, body, remark in [
        ("POST", "/policy/rollback", None, " with no earlier policy"),
        ("PUT", "/policy", LRU, " as a component"),
        ("PUT", "/policy", b"text", " that is no policy"),
        ("PUT", "/policy", {"name": "shade", "params": {"repeats": 3}}, ""),
        ("PUT", "/policy", {"params": {"repeats": 4}}, " with only parameters"),
        ("POST", "/policy/rollback", None, ""),
        ("PUT", "/policy/shadow", {"name": "lfu"}, ""),
        ("DELETE", "/policy/shadow", None, ""),
        ("PUT", "/policy/shadow", LRU, " as a component"),
        ("POST", "/invalidate", prefix, ""),
        ("POST", "/warm", prefix, ""),
        ("PUT", "/jobs/all/params", {"fetch": 0.75}, ""),
        ("DELETE", "/jobs/keys", None, ""),
    ]:
        yield f"{method} {route}{remark}", proxy.admin(method, route, body)
    for route in ("/", "/healthz", "/metrics", "/status", "/policy", "/policies", "/jobs/all"):
        yield f"GET {route}", proxy.admin("GET", route)


def metric_names(metrics):
    """For each metric, its type, its labels and the values of those that are a fixed list."""
    found = defaultdict(set)
    for name, kind in re.findall(r"^# TYPE (\w+) (\w+)", metrics.text, re.M):
        found[name].add(f"type {kind}")
    for name, series in metrics.samples.items():
        for labels, _ in series:
            found[name] |= set(labels)
            fixed = {"op"} if name == "awning_requests_total" else FIXED_LABELS
            found[name] |= {f"{label}={labels[label]}" for label in fixed & set(labels)}
    return {name: sorted(names) for name, names in sorted(found.items())}


def routes_and_metrics(scratch):
    (root := scratch / "origin").mkdir()
    bucket = lay_out(root, KEYS)
    write(root, bucket, {"manifest": KEYS[0].encode(), "0.tar": shard({"a.txt": b"a"})})
    flags = {"disk_dir": scratch / "disk", "disk": "4MiB", "access_log": scratch / "access.log"}
    with Proxy(root, direct_reads=True, **flags) as proxy:
        replies = dict(training_replies(proxy, bucket)) | dict(admin_replies(proxy, bucket))
        proxy.s3.get(bucket, KEYS[0]).ok()
        wait_until(lambda: proxy.status()["shadow"]["reads"], "the shadow to follow a read")
        metrics = metric_names(proxy.metrics())
    with pooled(root, scratch, 1) as cluster:
        (node,) = cluster.nodes
        replies["GET /status in a cluster"] = node.admin("GET", "/status")
        replies["POST /job in a cluster"] = node.post("/job", {"job": "all", "bucket": bucket})
    routes = {request: names_in(reply) for request, reply in replies.items()}
    return {"routes": routes, "metrics": metrics}


def lost(released, found):
    """What the recording has, and today's binary lacks."""
    missing = [subject for subject in released if subject not in found]
    for subject in released.keys() & found.keys():
        missing += [
            f"{subject}: {name}" for name in released[subject] if name not in found[subject]
        ]
    return sorted(missing)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    return routes_and_metrics(tmp_path_factory.mktemp("served"))


def test_every_released_command_has_its_flags_and_variables():
    assert lost(recorded("flags"), commands_and_flags()) == []


def test_every_released_route_takes_its_requests_and_gives_its_fields(served):
    assert lost(recorded("routes"), served["routes"]) == []


def test_every_released_metric_has_its_type_and_labels(served):
    assert lost(recorded("metrics"), served["metrics"]) == []


def test_a_name_that_is_gone_counts_as_lost_and_a_new_one_does_not():
    released = {"kept": ["a", "b"], "gone": []}
    assert lost(released, {"kept": ["a", "c"], "new": ["d"]}) == ["gone", "kept: b"]


if __name__ == "__main__":
    record("flags", commands_and_flags())
    with tempfile.TemporaryDirectory() as scratch:
        for name, entries in routes_and_metrics(Path(scratch)).items():
            record(name, entries)
