"""`DataLoader` with `sampler=`, `batch_sampler=` or `shuffle=False`."""

import inspect
import itertools

import pytest
import torch
from torch.utils.data import DistributedSampler, RandomSampler, Subset, WeightedRandomSampler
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


def test_a_bad_sampler_is_named(proxy, url):
    for sampler, message in (([1001], "the index 1001"), ([0.5], "whole numbers")):
        with pytest.raises((IndexError, TypeError), match=message):
            next(iter(loader_for(url, sampler=sampler)))


class Endless:
    """It draws from PyTorch's global generator as it goes."""

    def __iter__(self):
        while True:
            yield from torch.randperm(1001)[:70].tolist()


@pytest.fixture
def short_stretches(monkeypatch):
    monkeypatch.setattr("awning._drawing._STRETCH", 200)


@pytest.mark.parametrize("steps", [3, 8, 9])
@pytest.mark.parametrize(
    "make", [Endless, lambda: RandomSampler(EVERY, True, 10**12)], ids=["endless", "huge"]
)
def test_an_endless_sampler_keeps_its_order_and_resumes(proxy, url, short_stretches, make, steps):
    torch.manual_seed(0)
    expected = list(itertools.islice(make(), 1000))
    torch.manual_seed(0)
    loader = loader_for(url, sampler=make())
    assert flat(train(loader, steps)) == expected[: 50 * steps]
    again = loader_for(url, sampler=make(), num_workers=1)
    again.load_state_dict(through_a_file(loader.state_dict()))
    torch.manual_seed(1)
    assert (flat(train(again, 20 - steps)), again.epoch) == (expected[50 * steps :], 0)


def test_a_long_order_without_a_length_is_one_epoch_with_prefetch(
    small_proxy, url, short_stretches
):
    loader = loader_for(url, sampler=iter(EVERY))
    assert (flat(train(loader)), loader.epoch) == (EVERY, 1)
    assert sum(loader.stats["reads"].values()) == 1001
    assert loader.stats["reads"]["prefetched"] > 250  # More than one stretch holds.


def test_a_sampler_for_another_loader_resumes_in_an_endless_order(proxy, url, short_stretches):
    sampler = awning.Sampler(url, sampler=Endless())
    given = list(itertools.islice(sampler, 450))
    for consumed in (390, 420):
        again = awning.Sampler(url, sampler=Endless())
        again.load_state_dict(through_a_file(sampler.state_dict(consumed=consumed)))
        assert list(itertools.islice(again, 450 - consumed)) == given[consumed:]


def test_the_sampler_and_the_batch_sampler_have_pytorchs_lengths(proxy, url):
    loader = awning.DataLoader(awning.Dataset(url), 50, False, None, None, 0, list, False, True)
    assert (len(loader.sampler), len(loader.batch_sampler), len(iter(loader))) == (1001, 20, 20)
    assert list(loader.sampler) == flat(loader.batch_sampler) == EVERY[:1000]


def test_a_generator_seeds_the_shuffle(proxy, url):
    def first_batch(seed):
        generator = torch.Generator().manual_seed(seed)
        return train(loader_for(url, shuffle=True, generator=generator, sampling="uniform"), 1)

    assert first_batch(1) == first_batch(1) != first_batch(2)


def test_worker_init_fn_finds_the_callers_dataset(proxy, url):
    class Marked(awning.Dataset):
        def __getitem__(self, index):
            return self.mark

    def mark(worker):
        torch.utils.data.get_worker_info().dataset.mark = worker + 7

    loader = awning.DataLoader(Marked(url), 2, sampler=range(4), num_workers=2, worker_init_fn=mark)
    assert train(loader) == [[7, 7], [8, 8]]


def test_a_loader_that_borrows_anothers_sampler_keeps_its_own_arguments(proxy, url):
    first = loader_for(url, 400, shuffle=False)
    data, sampler = first.dataset, first.sampler
    reversed_data = Subset(data, EVERY[::-1])
    assert flat(train(awning.DataLoader(reversed_data, 400, sampler=sampler))) == EVERY[::-1]
    assert list(map(len, awning.DataLoader(data, 600, sampler=sampler))) == [600, 401]
    assert list(awning.DataLoader(data, 400, sampler=sampler, collate_fn=min)) == [0, 400, 800]


def test_pytorchs_positional_arguments_keep_their_places():
    theirs = inspect.signature(torch.utils.data.DataLoader).parameters.values()
    names = [it.name for it in theirs if it.kind is it.POSITIONAL_OR_KEYWORD]
    assert list(inspect.signature(awning.DataLoader).parameters)[: len(names)] == names
