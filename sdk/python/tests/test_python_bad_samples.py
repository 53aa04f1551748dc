"""Samples that are left out, by `on_error="skip"` or by `collate_fn`."""

import pytest
import torch
from samples import lay_out, numbered, shard, unique, write
from torch.utils.data import default_collate
from trainer import flat, number_of

import awning


def damaged(origin, count, missing=(), undecodable=()):
    bucket = lay_out(origin, numbered(count))
    data = awning.Dataset(f"s3://{bucket}", number_of)
    write(origin, bucket, {data.keys[at]: b"<html>" for at in undecodable})
    for at in missing:
        (origin / bucket / data.keys[at]).unlink()
    return data


def losses_on(proxy, job):
    hardest = proxy.admin("GET", f"/jobs/{job}").ok().json()["hardest"]
    return {int(sample["key"][-6:]): sample["loss"] for sample in hardest}


@pytest.mark.parametrize("workers", [0, 1])
def test_bad_samples_are_logged_and_listed_and_shift_no_loss(proxy, origin, caplog, workers):
    data = damaged(origin, 20, missing=[3], undecodable=[4, 11])
    loader = awning.DataLoader(data, 6, on_error="skip", job="skips", num_workers=workers)
    for ids in loader:
        loader.report(ids.float())
    assert losses_on(proxy, "skips") == {at: at for at in range(20) if at not in (3, 4, 11)}
    assert sorted(loader.skipped) == ["train/000003", "train/000004", "train/000011"]
    assert all(key in caplog.text for key in loader.skipped)


def test_ranks_stay_in_step_when_a_whole_batch_is_bad(proxy, origin):
    data = damaged(origin, 8, missing=[0], undecodable=[2])
    options = {"on_error": "skip", "shuffle": False}
    ranks = [
        list(awning.DataLoader(data, 2, rank=rank, world=2, run="in-step", **options).batches())
        for rank in range(2)
    ]
    assert [[batch.filler for batch in rank] for rank in ranks] == [[True, False], [False, False]]
    assert ranks[0][0].report(torch.ones(1)) == 0
    assert flat(ids.tolist() for ids in awning.DataLoader(data, **options)) == [1, 3, 4, 5, 6, 7]


def test_too_many_failures_still_raise(proxy, origin):
    data = damaged(origin, 100, undecodable=range(20))
    with pytest.raises(awning.SampleError, match=r"max_skipped=0\.1"):
        list(awning.DataLoader(data, 10, on_error="skip"))
    assert sum(map(len, awning.DataLoader(data, 10, on_error="skip", max_skipped=0.2))) == 80
    with pytest.raises(awning.SampleError, match="3 of the 3 samples"):
        list(awning.DataLoader(damaged(origin, 3, missing=range(3)), on_error="skip"))


def test_a_rewritten_shard_is_never_skipped(proxy, origin):
    bucket = write(origin, unique("data"), {"s.tar": shard({"a.txt": b"1"})})
    data = awning.TarDataset(f"s3://{bucket}")
    proxy.s3.put(bucket, "s.tar", shard({"a.txt": b"2" * 999})).ok()
    with pytest.raises(awning.SampleError, match="rewritten"):
        list(awning.DataLoader(data, on_error="skip"))


def test_the_losses_that_remain_after_collate_fn_drops_none_land_on_their_samples(proxy, origin):
    def decode(key, body):
        return None if (number := number_of(key, body)) % 3 == 0 else number

    def collate(samples):
        return default_collate([sample for sample in samples if sample is not None])

    data = awning.Dataset(f"s3://{lay_out(origin, numbered(20))}", decode)
    loader = awning.DataLoader(data, 10, collate_fn=collate, job="drops", num_workers=1)
    for ids in loader:
        loader.report(ids.float())
    assert losses_on(proxy, "drops") == {at: at for at in range(20) if at % 3}


def test_other_drops_are_told_with_kept(proxy, origin):
    loader = awning.DataLoader(damaged(origin, 20), 20, job="kept")
    for ids in loader:
        even = ids % 2 == 0
        with pytest.raises(ValueError, match="kept="):
            loader.report(ids[even].float())
        assert loader.report(ids[even].float(), kept=even) == 9
    assert losses_on(proxy, "kept") == {at: at for at in range(0, 20, 2)}
