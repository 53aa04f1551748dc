"""With `RUST_LOG=debug`, one request can be followed through the proxy by its id."""

import re

import pytest

from harness.store import VIA_S3S, Store

STEPS = {"tier", "fill", "origin", "policy"}


def steps_of(log, response):
    """The steps that the lines of one request name, in their spans or in their messages."""
    span_field = re.compile(rf"\bid={response.headers['x-amz-request-id']}\b")
    lines = [line for line in log.splitlines() if span_field.search(line)]
    return {step for step in STEPS for line in lines if re.search(rf"\b{step}\b", line)}


@pytest.mark.parametrize("query", ["", VIA_S3S])
def test_debug_lines_follow_a_miss_to_the_origin_and_a_hit_to_its_tier(serve, root, query):
    store = Store.new(serve(root, ttl="forever", env={"RUST_LOG": "debug"}), root)
    store.plant("k", b"data")
    miss, hit = store.get("k", query=query), store.get("k", query=query)
    assert (miss.source, hit.source) == ("miss", "hit")
    assert store.proxy.stop() == 0
    assert steps_of(store.proxy.log, miss) == STEPS
    assert "tier" in steps_of(store.proxy.log, hit)
