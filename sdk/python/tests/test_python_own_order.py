"""`DataLoader` with `sampler=`, `batch_sampler=` or `shuffle=False`."""

import itertools

import pytest
import torch
from torch.utils.data import DistributedSampler, Subset, WeightedRandomSampler
from trainer import flat, in_plan_order, loader_for, number_of, through_a_file, train

import awning

EVERY = list(range(1001))


@pytest.mark.parametrize("length", [300, 1500])
def test_a_sampler_of_any_length_gives_the_order_and_gets_prefetch(small_proxy, url, length):
    order = [at * 7 % 1001 for at in range(length)]
    loader = loader_for(url, 40, sampler=order)
    assert loader.sampler is order
    assert train(loader) == [order[at : at + 40] for at in range(0, length, 40)]
    assert len(loader) == len(train(loader))
    assert small_proxy.metric("awning_reads_total", source="prefetched") > 100
    order.reverse()
    loader.set_epoch(1)
    assert flat(train(loader)) == order


def test_a_batch_sampler_gives_the_batches_of_a_subset(proxy, url):
    batches = [[3, 1], [0], [2, 2, 4]]
    part = Subset(awning.Dataset(url, number_of), [50, 40, 30, 20, 10])
    loader = awning.DataLoader(part, batch_sampler=batches)
    assert (len(loader), train(loader)) == (3, [[20, 40], [50], [30, 30, 10]])


def test_no_shuffle_deals_the_datasets_order_to_the_ranks(proxy, url, monkeypatch):
    monkeypatch.setattr("awning._own_order._PIECE", 128)
    options = {"shuffle": False, "run": "in-order", "world": 3}
    loaders = [loader_for(url, 20, rank=rank, **options) for rank in range(3)]
    assert in_plan_order([train(loader, steps=3) for loader in loaders]) == EVERY[:180]
    again = loader_for(url, shuffle=False)
    again.load_state_dict(through_a_file(loaders[0].state_dict()))
    assert (flat(train(again)), flat(train(again))) == (EVERY[180:], EVERY)


def test_a_ranks_sampler_is_not_split_again_and_hears_of_the_epoch(proxy, url):
    for rank in range(2):
        sampler = DistributedSampler(EVERY, num_replicas=2, rank=rank)
        loader = loader_for(url, sampler=sampler, rank=rank, world=2, drop_last=True)
        loader.set_epoch(3)
        assert (sampler.epoch, flat(train(loader))) == (3, list(sampler)[:500])


@pytest.mark.parametrize("steps", [3, 8])
@pytest.mark.parametrize("has_generator", [False, True])
def test_a_random_sampler_resumes_with_its_later_epochs_too(proxy, url, has_generator, steps):
    def make():
        generator = torch.Generator().manual_seed(1) if has_generator else None
        return loader_for(url, sampler=WeightedRandomSampler(range(1001), 400, generator=generator))

    loader = make()
    train(loader)
    batches = iter(loader)
    for _ in range(steps):
        next(batches)
    state = through_a_file(loader.state_dict())
    left = [ids.tolist() for ids in batches]
    later = [ids.tolist() for ids in loader]
    again = make()
    again.load_state_dict(state)
    assert flat(train(again) for _ in range(again.epoch, 3)) == left + later


def test_a_samplers_epoch_resumes_with_another_batch_size(proxy, url):
    loader = loader_for(url, sampler=EVERY[::-1])
    train(loader, steps=2)
    again = loader_for(url, 400, sampler=EVERY)
    again.load_state_dict(loader.state_dict())
    assert train(again) == [EVERY[::-1][at : at + 400] for at in (100, 500, 900)]
    with pytest.raises(ValueError, match="sampler="):
        loader_for(url).load_state_dict(loader.state_dict())


def test_without_a_batch_size_samples_come_one_by_one(proxy, url):
    assert list(loader_for(url, None, sampler=iter([5, 3]), in_order=False)) == [5, 3]
    assert sorted(loader_for(url, None, shuffle=True, sampling="uniform")) == EVERY


def test_a_bad_sampler_is_named(proxy, url, monkeypatch):
    monkeypatch.setattr("awning._own_order._MOST_UNSTATED", 5000)
    for sampler, message in (([1001], "the index 1001"), (itertools.repeat(0), "must end")):
        with pytest.raises((IndexError, ValueError), match=message):
            next(iter(loader_for(url, sampler=sampler)))
