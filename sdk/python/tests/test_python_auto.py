"""A loader under `auto`, whose plan is made while it is read."""

import logging
from dataclasses import replace
from itertools import islice

import pytest
import torch

import awning
from harness import KIB
from harness.cloud import INSTANT, MadeUp

SAMPLES, SIZE = 4000, 4 * KIB


@pytest.fixture
def starved(serve, cloud):
    objects = {f"{at:04}": MadeUp(str(at), SIZE) for at in range(SAMPLES)}
    return serve(cloud(objects, replace(INSTANT, link=500 * SIZE)), memory=SAMPLES * SIZE // 5)


def loader_of(proxy, **options):
    dataset = awning.Dataset("s3://b", client=awning.Client(proxy.url))
    return awning.DataLoader(dataset, 50, sampling="auto", collate_fn=len, **options)


def ids(batches):
    return [it for batch in batches for it in batch.ids.tolist()]


def test_a_resumed_run_gets_the_draws_that_were_handed_out(starved, tmp_path):
    loader = loader_of(starved)
    batches = loader.batches()
    handles = list(islice(batches, 60))
    torch.save(loader.state_dict(after=handles[49]), tmp_path / "state")
    starved.restart()
    assert len(set(ids(handles))) < 3000 == len(ids(handles)) == SAMPLES - len(ids(batches))
    starved.restart()

    resumed = loader_of(starved, num_workers=1)
    resumed.load_state_dict(torch.load(tmp_path / "state"))
    rest = ids(resumed.batches())
    assert (rest[:500], len(rest)) == (ids(handles[50:]), 1500)


def test_a_pass_says_why_it_repeated_and_warns_if_it_looks_like_validation(starved, caplog):
    caplog.set_level(logging.INFO, "awning")
    with torch.no_grad(), pytest.warns(UserWarning, match='"uniform", or "stream"'):
        drawn = ids(loader_of(starved).batches())
    repeats = 1 - len(set(drawn)) / SAMPLES
    assert f"{repeats:.1%} repeats, made by auto because the origin could not" in caplog.text


def test_a_mix_holds_its_shares_and_an_idle_link_gives_every_sample(proxy, url):
    dataset = awning.Dataset(url)
    alone = awning.DataLoader(dataset, 50, sampling="auto", collate_fn=len)
    assert sorted(ids(alone.batches())) == list(range(1001))
    mix = awning.Mix([(dataset, 3), (awning.Dataset(url), 1)])
    drawn = ids(awning.DataLoader(mix, 50, sampling="auto", collate_fn=len).batches())
    assert sum(it < 1001 for it in drawn) in (1501, 1502)
