"""`Sampler`, under the loader of PyTorch."""

import pytest
import torch
from samples import numbered
from torch.utils.data import DataLoader

import awning

EVERY = list(range(1001))


def test_indices_follow_the_plan_and_report_weighs_each_sample(small_proxy, url):
    sampler = awning.Sampler(url, job="own", sampling="carousel", params={"fetch": 0.6})
    loader = DataLoader(EVERY, 50, sampler=sampler, num_workers=1)
    for epoch in range(3):
        seen, weights = [], []
        for ids in loader:
            losses = (ids / 1000).requires_grad_()
            sampler.report(ids, losses).backward()
            seen += ids.tolist()
            weights += (losses.grad * len(ids)).tolist()
            assert sampler.epoch == epoch or len(seen) == 1001
        plan = small_proxy.post("/plan", {"job": "own", "epoch": epoch}).ok().json()
        assert seen == plan["ids"]
        assert weights == pytest.approx(plan["weights"], rel=1e-4)
    assert len(set(plan["weights"])) > 1
    next(iter(sampler))
    assert small_proxy.metric("awning_importance_samples_total") == 3 * 1001


def test_given_keys_keep_the_order_of_the_dataset(proxy, url):
    keys = numbered(1001)[::-7]
    sampler = awning.Sampler(url, keys=keys)
    assert (sampler.keys, sorted(sampler)) == (keys, list(range(len(keys))))


@pytest.mark.parametrize(("pad", "lengths"), [(True, [251] * 4), (False, [251, 250, 250, 250])])
def test_1001_samples_on_4_ranks(proxy, url, pad, lengths):
    options = {"sampling": "uniform", "run": "four", "world": 4, "pad": pad}
    samplers = [awning.Sampler(url, rank=rank, **options) for rank in range(4)]
    shares = list(map(list, samplers))
    assert list(map(len, shares)) == list(map(len, samplers)) == lengths
    assert {at for share in shares for at in share} == set(EVERY)


def test_a_checkpoint_counts_what_was_reported_and_not_what_workers_took(proxy, url):
    sampler = awning.Sampler(url)
    batches = iter(DataLoader(EVERY, 100, sampler=sampler, num_workers=1, prefetch_factor=20))
    ids = next(batches)
    with pytest.raises(RuntimeError, match="consumed="):
        sampler.state_dict()
    sampler.report(ids, torch.ones(100))
    left = torch.cat(list(batches)).tolist()
    for state, expected in ((sampler.state_dict(), left), (sampler.state_dict(300), left[200:])):
        again = awning.Sampler(url)
        again.load_state_dict(state)
        assert (again.epoch, list(again), again.epoch) == (0, expected, 1)


def test_the_callers_order_is_prefetched_for_a_reader_of_plain_objects(small_proxy, url):
    order, bucket = [at * 7 % 1001 for at in range(300)], url.split("/")[2]
    sampler = awning.Sampler(url, sampler=order)
    assert len(sampler) == 300
    given = []
    for index in sampler:
        small_proxy.s3.get(bucket, sampler.keys[index]).ok()
        given.append(index)
    assert given == order
    assert small_proxy.metric("awning_reads_total", source="prefetched") > 100
    again = awning.Sampler(url, sampler=order[::-1])
    again.load_state_dict(sampler.state_dict(consumed=120))
    assert (list(again), list(again)) == (order[120:], order[::-1])


def test_a_bad_report_names_the_fix(proxy, url):
    sampler = awning.Sampler(url)
    with pytest.raises(RuntimeError, match="before an epoch"):
        sampler.report([0], torch.ones(1))
    next(iter(sampler))
    for ids, losses, message in (
        ([0, 1], torch.tensor(0.5), 'reduction="none"'),
        (torch.ones(2), torch.tensor([0, 1]), "indices first"),
        ([0, -1], torch.ones(2), "within the 1001 samples"),
    ):
        with pytest.raises((ValueError, IndexError), match=message):
            sampler.report(ids, losses)
