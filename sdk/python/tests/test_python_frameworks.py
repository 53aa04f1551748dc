"""`DataLoader` under Lightning, Fabric and Accelerate."""

import json
from pathlib import Path

import lightning as L
import pytest
import scripts
import torch
from accelerate import Accelerator, skip_first_batches
from accelerate.state import AcceleratorState, GradientState
from trainer import flat, in_plan_order, loader_for, number_of, train

import awning

EVERY = list(range(1001))


@pytest.fixture(scope="module")
def two_ranks(shared_proxy, url, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    done = scripts.run(
        shared_proxy, Path(__file__).with_name("frameworks.py"), url, folder, ranks=2
    )
    assert done.returncode == 0, done.stdout
    ranks = [json.loads((folder / f"{rank}.json").read_text()) for rank in range(2)]
    return {name: [rank[name] for rank in ranks] for name in ranks[0]}


@pytest.fixture
def accelerator():
    yield lambda **options: Accelerator(cpu=True, **options)
    AcceleratorState._reset_state(reset_partial_state=True)
    GradientState._reset_state()


@pytest.mark.parametrize("framework", ["fabric", "accelerate"])
def test_two_ranks_share_an_epoch_across_a_checkpoint(two_ranks, framework):
    assert sorted(in_plan_order(two_ranks[framework])) == EVERY
    assert list(map(len, two_ranks[framework])) == [11, 11]


def test_tensor_parallel_peers_get_the_same_batches(two_ranks):
    first, second = two_ranks["tensor parallel"]
    assert first == second
    assert sorted(flat(first)) == EVERY


def test_one_ranks_checkpoint_holds_every_ranks_own_order(two_ranks):
    assert list(map(flat, two_ranks["samplers"])) == [list(range(5)), list(range(100, 109))]


def test_ranks_that_split_differently_are_told_so(two_ranks):
    assert "same seed on every rank" in two_ranks["splits"][1]


def test_ranks_that_would_interleave_differently_are_told_so(two_ranks):
    assert "another seed" in two_ranks["seeds"][1]


def test_one_ranks_checkpoint_resumes_every_ranks_endless_sampler(two_ranks):
    first, second = two_ranks["endless"]
    assert first["given"] == first["drawn"] != second["drawn"] == second["given"]


@pytest.mark.parametrize("restored", [False, True])
def test_skipped_batches_are_not_read_and_the_rest_can_be_reported(
    proxy, url, accelerator, tmp_path, restored
):
    options = {"sampling": "uniform", "num_workers": 1}
    whole, first = train(loader_for(url, **options)), accelerator()
    train(first.prepare(loader_for(url, **options)), steps=5)
    first.save_state(tmp_path)
    second = accelerator()
    loader = second.prepare(loader_for(url, **options))
    if restored:
        second.load_state(tmp_path)
    reported, rest = proxy.metric("awning_importance_samples_total"), []
    for ids in second.skip_first_batches(loader, 5):
        loader.report(ids.float())
        rest.append(ids.tolist())
        assert loader.state_dict()["consumed"] == min(1001, 250 + 50 * len(rest))
    assert (rest, loader.epoch) == (whole[5:], 1)
    assert sum(loader.stats["reads"].values()) == 751
    assert proxy.metric("awning_importance_samples_total") >= reported + 751


def test_batches_can_be_skipped_without_prepare(proxy, url, accelerator):
    whole = train(loader_for(url, sampling="uniform"))
    rest = skip_first_batches(loader_for(url, sampling="uniform"), 5)
    assert [ids.tolist() for ids in rest] == whole[5:]


def test_the_last_batch_ends_an_accumulation_of_gradients(proxy, url, accelerator):
    accelerating, syncs = accelerator(gradient_accumulation_steps=2), []
    model, loader = accelerating.prepare(torch.nn.Linear(1, 1), loader_for(url, 400))
    for _ in loader:
        with accelerating.accumulate(model):
            syncs.append(accelerating.sync_gradients)
    assert syncs == [False, True, True]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "options", [{"sampling": "uniform"}, {"shuffle": False}, {"sampler": EVERY}]
)
def test_lightning_predicts_every_sample(proxy, url, options):
    class Echo(L.LightningModule):
        def predict_dataloader(self):
            return awning.DataLoader(awning.Dataset(url, number_of), batch_size=50, **options)

        def forward(self, ids):
            return ids

    trainer = L.Trainer(accelerator="cpu", logger=False, enable_progress_bar=False)
    for loader in (None, loader_for(url, **options)):
        assert sorted(torch.cat(trainer.predict(Echo(), loader)).tolist()) == EVERY
