"""`DataLoader`: which samples each rank gets, and which samples each loss lands on."""

import json
import logging
import math
import pickle
import random
import re

import pytest
import torch
from samples import lay_out, numbered
from trainer import flat, in_plan_order, loader_for, number_of, train

import awning
from awning._batching import steps
from harness import FaultyOrigin, Hold, Refuse

EVERY = list(range(1001))


@pytest.fixture
def relay(proxy, monkeypatch):
    """Stands between the loader and the proxy. `reports` holds the minibatches that it passed."""

    def record(exchange):
        relay.reports += json.loads(exchange.body)["batches"]
        exchange.send(exchange.fetch())

    with FaultyOrigin(proxy) as relay:
        relay.reports = []
        relay.record_reports = lambda: relay.inject(record, when=is_report)
        monkeypatch.setenv("AWNING_ENDPOINT", relay.url)
        yield relay


def is_report(request):
    return request.target == "/importance"


def plan_of(proxy, job, epoch):
    return proxy.post("/plan", {"job": job, "epoch": epoch}).ok().json()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"num_workers": 2, "multiprocessing_context": "fork", "prefetch_factor": 4},
        {"num_workers": 1, "multiprocessing_context": "spawn", "persistent_workers": True},
    ],
    ids=["no-workers", "fork", "spawn"],
)
def test_batches_follow_the_plan_and_losses_land_on_their_samples(proxy, relay, url, options):
    relay.record_reports()
    loader = loader_for(url, job="follow", **options)
    assert loader.dataset[0] == 0  # The parent has a connection before any worker starts.
    for epoch in range(2):
        assert loader.epoch == epoch
        batches = train(loader)
        assert len(batches) == len(loader) == 21
        assert flat(batches) == plan_of(proxy, "follow", epoch)["ids"]
        assert [report["ids"] for report in relay.reports[21 * epoch :]] == batches
    for report in relay.reports:
        assert [round(loss * 1000) for loss in report["losses"]] == report["ids"]


def test_report_returns_the_weighted_mean_with_its_gradient(small_proxy, url):
    loader = loader_for(url, job="weights", sampling="carousel", params={"fetch": 0.6})
    for _ in range(3):
        train(loader)
    batch = next(loader.batches())
    weights = torch.tensor(plan_of(small_proxy, "weights", 3)["weights"][:50])
    assert len(weights.unique()) > 1
    assert batch.keys == [f"train/{at:06}" for at in batch.data]
    losses = torch.rand(50, requires_grad=True)
    mean = batch.report(losses)
    mean.backward()
    torch.testing.assert_close(mean, (losses * weights).mean())
    torch.testing.assert_close(losses.grad, weights / 50)


def test_report_waits_for_no_reply_but_the_next_plan_waits_for_all(relay, url):
    relay.inject(hold := Hold(), when=is_report, times=1)
    relay.record_reports()
    loader = loader_for(url)
    batches = iter(loader)
    loader.report(next(batches).float())
    assert hold.reached.wait(60)
    losses = next(batches).float()
    loader.report(losses)
    expected = losses.tolist()
    losses.zero_()  # The caller's tensor is its own again.
    hold.release.set()
    next(iter(loader))
    routes = [request.target for request in relay.requests if request.target != "/batch"]
    assert routes[routes.index("/importance") :][:3] == ["/importance", "/importance", "/plan"]
    assert [report["losses"] for report in relay.reports] == [expected]


def test_a_report_that_failed_is_raised_in_the_training_loop(relay, url):
    relay.inject(Refuse(400), when=is_report)
    with pytest.raises(awning.AwningError, match="400"):
        train(loader_for(url))


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16])
def test_odd_losses_leave_the_next_weights_finite(small_proxy, url, dtype):
    loader = loader_for(url, 250, sampling="carousel")
    for value in (math.nan, math.inf, 0, -1, 1, 1):
        for batch in loader.batches():  # The last is a batch of one.
            assert batch.weights.isfinite().all()
            batch.report(torch.full((len(batch),), value, dtype=dtype))
    assert small_proxy.metric("awning_importance_samples_total", outcome="ignored") == 2 * 1001


class TestWhoseLosses:
    def test_a_scalar_or_another_shape_names_the_fix_and_can_be_corrected(self, proxy, url):
        loader = loader_for(url)
        next(iter(loader))
        for losses, message in (
            (torch.tensor(0.5), 'reduction="none"'),
            (0.5, 'reduction="none"'),
            (torch.zeros(49), "each of 50 samples"),
            (torch.zeros(50, 10), r"flatten\(1\)\.mean\(1\)"),
        ):
            with pytest.raises((TypeError, ValueError), match=message):
                loader.report(losses)
        assert loader.report(torch.ones(50)) == 1

    def test_reading_ahead_or_skipping_a_report_raises(self, proxy, url):
        loader = loader_for(url)
        batches = iter(loader)
        loader.report(next(batches).float())
        for _ in range(2):
            next(batches)
        for _ in range(2):
            with pytest.raises(RuntimeError, match=r"loader\.batches\(\)"):
                loader.report(torch.ones(50))

    def test_reading_ahead_into_the_next_epoch_raises(self, proxy, url):
        loader = loader_for(url, 500, drop_last=True)
        batches = iter(loader)
        loader.report(next(batches).float())
        [last] = batches
        next(iter(loader))
        with pytest.raises(RuntimeError, match="read ahead"):
            loader.report(last.float())

    def test_a_report_without_a_batch_or_a_second_one_raises(self, proxy, url):
        loader = loader_for(url)
        with pytest.raises(RuntimeError, match="once for each batch"):
            loader.report(torch.ones(50))
        batch = next(loader.batches())
        loader.report(torch.ones(50))
        with pytest.raises(RuntimeError, match="once for each batch"):
            loader.report(torch.ones(50))
        with pytest.raises(RuntimeError, match="already"):
            batch.report(torch.ones(50))

    def test_a_look_at_one_batch_or_a_pass_without_reports_owes_nothing(self, proxy, url):
        loader = loader_for(url)
        peek = iter(loader)
        next(peek)
        assert len(train(loader)) == len(list(loader)) == len(train(loader)) == 21
        with pytest.raises(RuntimeError, match="later pass"):
            next(peek)

    def test_handles_may_be_reported_in_any_order_or_not_at_all(self, relay, url):
        relay.record_reports()
        loader = loader_for(url)
        chosen = random.Random(0).sample(list(loader.batches()), 9)
        for batch in chosen:
            batch.report(batch.data.float())
        next(iter(loader))
        assert [report["ids"] for report in relay.reports] == [b.ids.tolist() for b in chosen]
        assert all(report["ids"] == report["losses"] for report in relay.reports)


class TestRanks:
    def ranks(self, url, world, batch_size, **options):
        data = awning.Dataset(url, number_of)
        options |= {"sampling": "uniform", "run": f"{world}-{batch_size}", "world": world}
        return [awning.DataLoader(data, batch_size, rank=r, **options) for r in range(world)]

    @pytest.mark.parametrize("batch_size", [32, 50, 250, 251, 2000])
    def test_1001_samples_on_4_ranks_take_equal_steps_and_count_once(self, proxy, url, batch_size):
        loaders = self.ranks(url, 4, batch_size)
        ranks = [train(loader) for loader in loaders]
        assert {*map(len, ranks), *map(len, loaders)} == {math.ceil(251 / batch_size)}
        assert sorted(in_plan_order(ranks)) == EVERY

    def test_a_rank_with_no_sample_for_a_step_gets_a_filler_that_weighs_nothing(
        self, relay, origin
    ):
        relay.record_reports()
        url = f"s3://{lay_out(origin, numbered(5))}"
        for rank, loader in enumerate(self.ranks(url, 4, 1)):
            means = [(b.filler, float(b.report(torch.ones(1)))) for b in loader.batches()]
            assert means == [(False, 1), (True, 0) if rank else (False, 1)]
        assert sorted(flat(report["ids"] for report in relay.reports)) == [0, 1, 2, 3, 4]
        unpadded = self.ranks(url, 4, 1, pad=False)
        assert [len(loader) for loader in unpadded] == [2, 1, 1, 1]
        assert sorted(in_plan_order([train(loader) for loader in unpadded])) == [0, 1, 2, 3, 4]

    def test_drop_last_gives_every_rank_only_full_batches(self, proxy, url):
        for loader in self.ranks(url, 3, 167, drop_last=True):
            assert list(map(len, train(loader))) == [167] * len(loader) == [167]

    def test_ranks_without_a_process_group_must_name_their_run(self, proxy, url):
        with pytest.raises(ValueError, match="run="):
            next(iter(loader_for(url, rank=1, world=2)))

    def test_steps_tile_the_draws_and_resume_as_they_were_cut(self):
        chance = random.Random(0)
        for _ in range(3000):
            total, world, size = chance.randint(1, 90), chance.randint(1, 6), chance.randint(1, 7)
            cut = steps(0, total, world, size, drop_last=False)
            assert flat(cut) == list(range(total))
            assert len(cut) == math.ceil(math.ceil(total / world) / size)
            assert all(len(step) <= world * size and step.start % world == 0 for step in cut)
            assert size == 1 or total < world or min(map(len, cut)) >= world
            at = chance.randrange(len(cut))
            assert steps(cut[at].start, total, world, size, drop_last=False) == cut[at:]


def test_set_epoch_and_seed_reproduce_uniform_epochs(proxy, url):
    first, second, other = (loader_for(url, sampling="uniform", seed=seed) for seed in (1, 1, 2))
    epochs = [train(first) for _ in range(3)]
    second.set_epoch(1)
    assert [train(second), train(second)] == epochs[1:]
    assert train(other) not in epochs


def test_a_second_run_under_one_name_inherits_nothing(small_proxy, url):
    for _ in range(2):
        loader = loader_for(url, job="resnet")
        assert sorted(flat(train(loader))) == EVERY  # An inherited epoch 0 would have been dropped.
        assert all(len(set(flat(train(loader)))) < 1001 for _ in range(3))


def test_two_loaders_share_bytes_but_not_a_job(serve, origin, url):
    proxy = serve(origin)
    data = awning.Dataset(url, number_of, client=awning.Client(proxy.url))
    loaders = [awning.DataLoader(data, 100) for _ in range(2)]
    for loader in loaders:
        assert len(flat(flat(train(loader) for _ in range(4)))) == 4 * 1001
    assert len({loader.state_dict()["job"] for loader in loaders}) == 2
    assert proxy.fetches() == 1001


def test_each_epoch_logs_its_policy_and_coverage(small_proxy, url, caplog):
    caplog.set_level(logging.INFO, "awning")
    loader = loader_for(url, job="logged", sampling="carousel", params={"fetch": 0.4})
    first, second = (set(flat(train(loader))) for _ in range(2))
    assert caplog.messages[-2:] == [
        f"job logged, epoch 1: carousel draws {len(second) / 1001:.1%} of 1,001 samples; "
        f"{len(first | second) / 1001:.1%} so far",
        f"job logged, epoch 1 ended: {1 - len(second) / 1001:.1%} repeats, made by carousel to "
        f"save fetches; {loader.stats['wait_seconds']:.1f} s of waiting for data",
    ]


def test_an_epochs_last_line_gives_the_reason_for_its_repeats(proxy, url, caplog):
    caplog.set_level(logging.INFO, "awning")
    data = awning.Dataset(url, number_of)
    list(awning.DataLoader(data, 500, sampling="stream"))
    assert "ended: no repeats; " in caplog.messages[-1]
    parts = [torch.utils.data.Subset(data, ids) for ids in (range(100), range(100, 400))]
    list(awning.DataLoader(awning.Mix([(part, 1) for part in parts]), 500, sampling="stream"))
    assert "ended: 25.0% repeats, made to hold the shares of a Mix; " in caplog.messages[-1]
    list(awning.DataLoader(data, 500, shuffle=False))
    assert re.search(r"ended: [\d.]+ s of waiting for data$", caplog.messages[-1])


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.filterwarnings("error:job")
def test_a_pass_without_gradients_on_a_plan_that_is_not_exact_warns(small_proxy, url, mode):
    loader = loader_for(url, sampling="carousel")
    train(loader)
    with mode():
        for exact in ("uniform", "stream"):
            list(loader_for(url, sampling=exact))
        for skewed in (loader, awning.Sampler(url, sampling="carousel")):
            with pytest.warns(UserWarning, match='no_grad.*"uniform".*"stream"'):
                next(iter(skewed))


def test_validation_under_a_policy_that_skips_samples_is_warned_of(small_proxy, url, caplog):
    small_proxy.set_policy("carousel")
    train(loader_for(url))
    list(loader_for(url, sampling="uniform"))
    assert "for validation" not in caplog.text
    list(loader_for(url))
    assert 'for validation, pass sampling="uniform"' in caplog.text


def test_a_loader_can_be_pickled_for_a_launcher_that_spawns(proxy, url):
    loader = loader_for(url, sampling="uniform")
    train(loader, steps=3)
    assert train(pickle.loads(pickle.dumps(loader))) == train(loader)


def test_bad_arguments_name_the_fix(proxy, url):
    class Cropped(awning.Dataset):
        def __len__(self):
            return 5

    data = awning.Dataset(url)
    for arguments, message in (
        ({"dataset": [1, 2]}, "awning.Sampler"),
        ({"dataset": Cropped(url)}, "Cropped changes the length"),
        ({"shuffle": False, "sampling": "uniform"}, "one or the other"),
        ({"sampler": [0], "sampling": "policy"}, "one or the other"),
        ({"sampler": [0], "shuffle": True}, "leave out shuffle=True"),
        ({"on_error": "ignore"}, "on_error"),
        ({"max_skipped": 5}, "max_skipped"),
        ({"batch_size": 0}, "batch_size"),
        ({"rank": 1}, "both rank and world"),
        ({"rank": 2, "world": 2}, "rank < world"),
        ({"num_worker": 2}, "num_worker"),
    ):
        with pytest.raises((TypeError, ValueError), match=message):
            awning.DataLoader(**{"dataset": data} | arguments)
    with pytest.raises(awning.AwningError, match="carrousel"):
        next(iter(awning.DataLoader(data, sampling="carrousel")))
