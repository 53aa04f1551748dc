"""`Subset`, `ConcatDataset` and `Mix` under `DataLoader`."""

import random
from collections import Counter

import numpy as np
import pytest
import torch
from samples import body_of, lay_out, numbered
from torch.utils.data import ConcatDataset, Subset, random_split
from trainer import flat, in_plan_order, through_a_file

import awning


def key_of(key, body):
    assert body == body_of(key, len(body))
    return key


@pytest.fixture(scope="module")
def urls(origin):
    sizes = {"a/": 700, "b/": 300, "c/": 7}
    return [f"s3://{lay_out(origin, numbered(size, name), 4096)}" for name, size in sizes.items()]


def datasets(urls):
    return [awning.Dataset(url, key_of) for url in urls]


def loader_of(data, batch_size=50, **options):
    return awning.DataLoader(data, batch_size, collate_fn=list, **options)


def random_composition(chance, leaves, depth):
    if depth == 0:
        return chance.choice(leaves)
    inner = [random_composition(chance, leaves, chance.randrange(depth)) for _ in range(2)]
    size = len(inner[0])
    return chance.choice(
        [
            ConcatDataset(inner),
            Subset(inner[0], range(chance.randrange(size), size)),
            Subset(inner[0], chance.choices(range(-size, size), k=chance.randint(1, size))),
        ]
    )


def test_any_composition_gives_each_of_its_samples_once_under_its_own_index(proxy, urls):
    chance, leaves = random.Random(0), datasets(urls)
    for _ in range(12):
        data = random_composition(chance, leaves, depth=3)
        batches = list(loader_of(data, 97, sampling="uniform").batches())
        assert sorted(flat(batch.ids.tolist() for batch in batches)) == list(range(len(data)))
        for batch in batches:
            assert batch.data == batch.keys
            assert batch.data[::10] == [data[at] for at in batch.ids.tolist()[::10]]


def test_a_split_is_planned_prefetched_and_scored_on_its_own(small_proxy, urls):
    part, rest = random_split(datasets(urls)[0], [600, 100], torch.Generator().manual_seed(0))
    loader = loader_of(part, job="split", sampling="carousel", num_workers=1)
    seen = set()
    for _ in range(2):
        for keys in loader:
            loader.report(torch.tensor([float(key[2:]) for key in keys]))
            seen.update(keys)
    assert seen.isdisjoint(rest[at] for at in range(100))
    hardest = small_proxy.admin("GET", "/jobs/split").ok().json()["hardest"][0]
    assert (hardest["key"], hardest["loss"]) == (max(seen), float(max(seen)[2:]))
    assert small_proxy.metric("awning_reads_total", source="prefetched") > 0


def test_each_part_gets_the_losses_of_its_own_samples(proxy, urls):
    loader = loader_of(ConcatDataset(datasets(urls)), job="joined")
    for keys in loader:
        loader.report(torch.tensor([float(key[2:]) for key in keys]))
    for number, key in enumerate(["a/000699", "b/000299", "c/000006"]):
        hardest = proxy.admin("GET", f"/jobs/joined-part-{number}").ok().json()["hardest"][0]
        assert (hardest["key"], hardest["loss"]) == (key, float(key[2:]))


@pytest.mark.parametrize("sampling", ["shade", "carousel", "uniform", "stream"])
def test_a_mix_holds_its_shares_though_one_part_is_harder(small_proxy, urls, sampling):
    a, b, _ = datasets(urls)
    loader = loader_of(awning.Mix([(a, 7), (b, 3)]), sampling=sampling)
    for _ in range(3):
        drawn = Counter()
        for keys in loader:
            loader.report(
                torch.tensor([3.0 if key < "b" else 2.0 for key in keys]) + torch.rand(50)
            )
            drawn.update(key[0] for key in keys)
        assert drawn == {"a": 700, "b": 300}


def test_a_part_that_runs_out_is_shuffled_again_and_repeated_evenly(proxy, urls):
    loader = loader_of(
        awning.Mix(zip(datasets(urls), [0.2, 0.7, 0.1], strict=True)), sampling="uniform"
    )
    keys = flat(loader)
    a, b, c = ([key for key in keys if key[0] == name] for name in "abc")
    assert len(keys) == 1007
    assert [len(a), len(b), len(c)] == pytest.approx([201.4, 704.9, 100.7], abs=1)
    assert [set(Counter(part).values()) for part in (a, b, c)] == [{1}, {2, 3}, {14, 15}]
    assert b[:300] != b[300:600]
    assert sum(key[0] == "b" for key in keys[:500]) == pytest.approx(350, abs=25)
    assert {key for key in flat(loader) if key[0] == "a"} != set(a)


@pytest.mark.parametrize(("before", "after"), [(2, 3), (3, 1)])
def test_a_mix_resumes_on_another_number_of_ranks_after_a_restart(small_proxy, urls, before, after):
    def ranks(world, batch_size):
        a, b, c = datasets(urls)
        data = awning.Mix([(Subset(a, range(100, 600)), 3), (b, 6), (c, 1)])
        options = {"sampling": "carousel", "run": "mix", "world": world}
        return [loader_of(data, batch_size, rank=rank, **options) for rank in range(world)]

    loaders = ranks(before, 30)
    passes = [iter(loader) for loader in loaders]
    for batches in passes * 4:
        next(batches)
    state = through_a_file(loaders[0].state_dict())
    left = in_plan_order([list(batches) for batches in passes])
    small_proxy.restart()
    loaders = ranks(after, 17)
    for loader in loaders:
        loader.load_state_dict(state)
    assert in_plan_order([list(loader) for loader in loaders]) == left
    assert len(left) == 807 - 4 * 30 * before


def test_a_split_goes_on_through_a_restart_of_the_proxy(small_proxy, urls):
    a, b, _ = datasets(urls)
    data = ConcatDataset([Subset(a, range(0, 700, 2)), b])
    keys = []
    for step, batch in enumerate(loader_of(data, sampling="uniform", num_workers=1)):
        if step == 2:
            small_proxy.restart()
        keys += batch
    assert sorted(keys) == numbered(700, "a/")[::2] + numbered(300, "b/")


def test_a_checkpoint_of_another_split_or_other_weights_is_refused(proxy, urls):
    a, b, _ = datasets(urls)
    state = loader_of(Subset(a, [1, 2])).state_dict()
    with pytest.raises(awning.AwningError, match="old seed"):
        loader_of(Subset(a, [1, 3])).load_state_dict(state)
    loader = loader_of(awning.Mix([(a, 1), (b, 1)]))
    next(iter(loader))
    with pytest.raises(ValueError, match="within an epoch"):
        loader_of(awning.Mix([(a, 2), (b, 1)])).load_state_dict(loader.state_dict())


def test_a_bad_composition_is_named(proxy, urls):
    a = datasets(urls)[0]
    for data, message in (
        (Subset(a, [700]), "the index 700"),
        (Subset(a, range(701)), "the index 700"),
        (Subset(a, [0.5]), "whole numbers"),
        (Subset(a, [True, False]), "a mask"),
        (Subset(a, torch.ones(3, dtype=torch.bool)), "whole numbers"),
        (Subset(a, []), "no samples"),
        (Subset(a, [1] * 40), "sampler="),
        (ConcatDataset([a, [1, 2]]), "not a list"),
    ):
        with pytest.raises((TypeError, ValueError, IndexError), match=message):
            loader_of(data)


@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_a_subsets_own_getitems_runs_with_one_request_for_each_batch(proxy, urls, on_error):
    class Marked(Subset):
        def __getitems__(self, indices):
            return [f"{key}!" for key in super().__getitems__(indices)]

    data = datasets(urls)[0]
    before = proxy.metric("awning_requests_total", op="Batch")
    [batch] = loader_of(Marked(data, [5, 2, 7]), shuffle=False, on_error=on_error)
    assert batch == [f"{data.keys[at]}!" for at in (5, 2, 7)]
    assert proxy.metric("awning_requests_total", op="Batch") == before + 1


def test_indices_may_come_as_numpy_and_pytorch_give_them(proxy, urls):
    data = datasets(urls)[0]
    expected = [[data.keys[at] for at in (2, 1, 0)]]
    for indices in (
        np.arange(3)[::-1],
        np.array([2, 1, 0], dtype=np.uint64),
        torch.ones(3).nonzero().flip(0),
    ):
        assert list(loader_of(Subset(data, indices), shuffle=False)) == expected
        assert list(loader_of(data, sampler=indices)) == expected
