"""How a loader ends, and what it has counted."""

import gc
import multiprocessing

import pytest
import scripts
from trainer import loader_for, train


def state_of(proxy, job):
    return proxy.admin("GET", f"/jobs/{job}").ok().json()["state"]


@pytest.fixture
def workers():
    """Counts the workers that the test has started. The collector is off meanwhile."""
    others = set(multiprocessing.active_children())
    gc.disable()
    yield lambda: len(set(multiprocessing.active_children()) - others)
    gc.enable()


def test_deleting_a_loader_ends_its_lasting_workers_and_closes_its_job(proxy, url, workers):
    loader = loader_for(url, job="deleted", num_workers=2, persistent_workers=True)
    assert len(list(loader)) == 21
    assert (workers(), state_of(proxy, "deleted")) == (2, "active")
    del loader
    assert (workers(), state_of(proxy, "deleted")) == (0, "closed")


@pytest.mark.parametrize("lasting", [False, True])
def test_close_ends_a_pass_and_a_later_one_opens_the_job_again(proxy, url, workers, lasting):
    with loader_for(url, job="closed", num_workers=1, persistent_workers=lasting) as loader:
        batches = iter(loader)
        next(batches)
    assert (workers(), state_of(proxy, "closed")) == (0, "closed")
    with pytest.raises(RuntimeError, match="close"):
        next(batches)
    assert (len(train(loader)), state_of(proxy, "closed")) == (21, "active")


def test_the_end_of_a_script_closes_its_job(proxy, url):
    script = f"import awning; s = awning.Sampler({url!r}, job='script'); print(len(list(s)))"
    assert scripts.run(proxy, "-c", script).stdout.endswith("1001\n")
    assert state_of(proxy, "script") == "closed"


def test_stats_count_the_latest_pass(serve, origin, url, monkeypatch):
    monkeypatch.setenv("AWNING_ENDPOINT", serve(origin).url)
    loader = loader_for(url, sampling="uniform")
    assert sum(loader.stats["reads"].values()) == 0
    train(loader)
    first = loader.stats
    assert first["reads"]["miss"] + first["reads"]["prefetched"] == 1001
    assert (first["origin_bytes"], first["origin_requests"]) == (1001 * 4096, 1001)
    assert first["wait_seconds"] > 0
    train(loader)
    second = loader.stats
    assert (second["reads"]["hit"], second["origin_bytes"]) == (1001, 0)


def test_options_that_are_set_later_take_effect(proxy, url, workers):
    loader = loader_for(url, shuffle=False, num_workers=1)
    loader.collate_fn, loader.num_workers = sum, 2
    batches = iter(loader)
    assert (next(batches), workers()) == (sum(range(50)), 2)
