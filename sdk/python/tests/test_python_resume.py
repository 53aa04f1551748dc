"""Checkpoints, and a proxy that restarts or forgets."""

import pytest
import torch
import torch.distributed.checkpoint as dcp
from samples import lay_out, numbered, write
from trainer import flat, in_plan_order, loader_for, through_a_file, train

import awning

CAROUSEL = {"sampling": "carousel", "params": {"fetch": 0.6}}


def resumed(url, state, *arguments, **options):
    loader = loader_for(url, *arguments, **options)
    loader.load_state_dict(through_a_file(state))
    return loader


def draws(batches):
    return [(batch.data.tolist(), batch.weights.tolist()) for batch in batches]


@pytest.mark.parametrize("meanwhile", ["nothing", "restart", "later-epochs", "another-plan"])
def test_a_resumed_epoch_has_the_draws_and_weights_that_were_left(small_proxy, url, meanwhile):
    loader = loader_for(url, job="resumed", num_workers=1, **CAROUSEL)
    train(loader), train(loader)
    batches = loader.batches()
    for _ in range(7):
        next(batches)
    state, left = loader.state_dict(), draws(batches)
    if meanwhile == "later-epochs":
        for _ in range(4):
            train(loader, steps=1)
    elif meanwhile != "nothing":
        small_proxy.restart()
    if meanwhile == "another-plan":
        loader.set_epoch(2)
        train(loader, steps=1)

    again = resumed(url, state, **CAROUSEL)
    assert again.epoch == 2
    assert draws(again.batches()) == left
    assert (again.epoch, len(flat(train(again)))) == (3, 1001)
    assert (again.state_dict()["run"] == state["run"]) == (meanwhile in ("nothing", "restart"))


@pytest.mark.parametrize("restored", [False, True])
def test_a_resumed_run_inherits_its_job_unless_it_samples_otherwise(small_proxy, url, restored):
    loader = loader_for(url)
    if restored:
        small_proxy.restart()
    train(loader)
    state, second = loader.state_dict(), train(loader)
    assert state["plan"] is None
    assert train(resumed(url, state)) == second
    assert sorted(flat(train(resumed(url, state, sampling="uniform")))) == list(range(1001))


@pytest.mark.parametrize(("before", "after"), [(2, 3), (4, 1), (1, 4)])
def test_a_run_resumes_on_another_number_of_ranks(small_proxy, url, before, after):
    options = {"run": "first", "world": before, **CAROUSEL}
    loaders = [loader_for(url, 30, rank=rank, **options) for rank in range(before)]
    done = in_plan_order([train(loader, steps=5) for loader in loaders])
    state = loaders[-1].state_dict()
    plan = small_proxy.post("/plan", {"job": state["job"], "epoch": 0}).ok().json()["ids"]
    small_proxy.restart()
    loaders = [resumed(url, state, 17, rank=r, world=after, **CAROUSEL) for r in range(after)]
    assert done + in_plan_order([train(loader) for loader in loaders]) == plan


def test_a_caller_that_reads_ahead_says_which_batch_it_has_finished(proxy, url):
    loader = loader_for(url)
    batches = list(loader.batches())
    assert draws(resumed(url, loader.state_dict(after=batches[4])).batches()) == draws(batches[5:])


def test_set_epoch_keeps_the_place_of_a_checkpoint_in_that_epoch(proxy, url):
    loader = loader_for(url, sampling="uniform")
    for steps in (5, 21):
        loader.set_epoch(3)
        train(loader, steps)
        again = resumed(url, loader.state_dict(), sampling="uniform")
        assert again.epoch == (3 if steps == 5 else 4)
        again.set_epoch(3)
        assert (len(train(again)), len(train(again)), again.epoch) == (21 - steps, 21, 5)


def test_a_checkpoint_from_before_the_first_batch_starts_at_the_start(proxy, url):
    assert len(train(resumed(url, loader_for(url).state_dict()))) == 21


def test_a_loader_with_lasting_workers_rolls_back_to_its_checkpoint(proxy, url):
    loader = loader_for(url, num_workers=1, persistent_workers=True)
    train(loader, steps=3)
    state = loader.state_dict()
    left = train(resumed(url, state))
    train(loader, steps=1)
    loader.load_state_dict(state)
    assert train(loader) == left


def test_a_checkpoint_of_other_samples_is_refused(proxy, origin):
    bucket = lay_out(origin, numbered(10)[1:])
    state = loader_for(f"s3://{bucket}").state_dict()
    proxy.s3.put(bucket, "train/000000", b"").ok()
    with pytest.raises(awning.AwningError, match="9 then, 10 now"):
        resumed(f"s3://{bucket}", state)
    with pytest.raises(ValueError, match="not a state_dict"):
        resumed(f"s3://{bucket}", {"model": 1})


def first_release_state(fingerprint, ids, consumed):
    """A checkpoint as the first release wrote it."""
    plan = {"ids": torch.tensor(ids, dtype=torch.int32), "weights": torch.ones(len(ids))}
    return {
        "version": 1,
        "job": None,
        "run": None,
        "fingerprint": fingerprint,
        "epoch": 2,
        "consumed": consumed,
        "plan": plan | {"policy": "shade"} if consumed < len(ids) else None,
        "seen": torch.ones(len(ids), dtype=torch.bool),
    }


@pytest.mark.parametrize("consumed", [300, 1001])
def test_a_checkpoint_of_the_first_release_resumes(proxy, url, consumed):
    ids = [at * 7 % 500 for at in range(1001)]
    state = first_release_state(loader_for(url).state_dict()["fingerprint"], ids, consumed)
    loader = resumed(url, state, sampling="uniform")
    if consumed < 1001:
        assert flat(train(loader, steps=2)) == ids[300:400]
        loader = resumed(url, loader.state_dict(), sampling="uniform")
        assert flat(train(loader)) == ids[400:]
    assert (loader.epoch, sorted(flat(train(loader)))) == (3, list(range(1001)))


def test_a_checkpoint_of_the_first_release_keeps_samples_that_are_now_left_out(proxy, origin):
    keys = ["train/._1", "train/1", "train/2"]
    url = f"s3://{lay_out(origin, keys)}/train"
    fingerprint = awning.Client().job("listed", url, keys=keys).fingerprint
    data = awning.Dataset(url, lambda key, _: key)
    assert len(data) == 2
    loader = awning.DataLoader(data, 3, collate_fn=list)
    loader.load_state_dict(first_release_state(fingerprint, [1, 2, 0], 1))
    assert list(loader) == [["train/2", "train/._1"]]


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
@pytest.mark.parametrize("steps", [7, 21])
def test_a_distributed_checkpoint_resumes_exactly(small_proxy, url, tmp_path, steps):
    loader = loader_for(url, **CAROUSEL)
    batches = loader.batches()
    for _ in range(steps):
        next(batches)
    dcp.save({"loader": loader}, checkpoint_id=tmp_path)
    left = draws(batches) or draws(loader.batches())
    again = loader_for(url, **CAROUSEL)
    dcp.load({"loader": again}, checkpoint_id=tmp_path)
    assert draws(again.batches()) == left


@pytest.mark.parametrize("workers", [0, 2])
def test_an_epoch_goes_on_through_a_restart_though_a_key_was_added(small_proxy, origin, workers):
    bucket = lay_out(origin, numbered(1001), 4096)
    loader = loader_for(f"s3://{bucket}/train", job="steady", num_workers=workers)
    train(loader)
    seen = []
    for step, ids in enumerate(loader):
        if step == 3:
            plan = small_proxy.post("/plan", {"job": "steady", "epoch": 1}).ok().json()["ids"]
            small_proxy.kill()
            write(origin, bucket, {"train/!first": b"shifts every id"})
        loader.report(ids.float())
        if step == 3:
            small_proxy.restart()
        seen += ids.tolist()
    assert seen == plan
    assert small_proxy.post("/plan", {"job": "steady", "epoch": 1}).json()["ids"] == plan
    assert small_proxy.metric("awning_importance_samples_total") >= 1001 - 150
    assert len(flat(train(loader))) == 1001


def test_a_proxy_that_stays_down_ends_the_epoch_with_its_address(small_proxy, url):
    loader = loader_for(url, client=awning.Client(timeout=8), num_workers=1)
    batches = iter(loader)
    next(batches)
    small_proxy.kill()
    with pytest.raises(awning.UnavailableError, match=small_proxy.url):
        list(batches)
