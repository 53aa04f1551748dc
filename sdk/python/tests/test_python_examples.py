"""Each script in examples/training learns from a little data."""

import re
from pathlib import Path

import pytest
import scripts

from harness import REPOSITORY

EXAMPLES = REPOSITORY / "examples/training"
TRAIN, VAL = 900, 101


@pytest.fixture(scope="module", autouse=True)
def images(origin, shared_proxy):
    sizes = (f"--train={TRAIN}", f"--val={VAL}", "--tokens=20000")
    done = scripts.run(shared_proxy, "-m", "training.prepare", origin, *sizes, cwd=EXAMPLES.parent)
    assert done.returncode == 0, done.stdout


@pytest.fixture
def example(proxy, tmp_path):
    def run(name, *options, ranks=None):
        """Returns the script's output, and how many losses it reported."""
        before = proxy.metric("awning_importance_samples_total")
        arguments = (EXAMPLES / name, "s3://fashion-mnist", "--workers=1", *options)
        done = scripts.run(proxy, *arguments, ranks=ranks, cwd=tmp_path)
        assert done.returncode == 0, done.stdout
        accuracy, count = re.findall(r"accuracy ([\d.]+)% on (\d+) images", done.stdout)[-1]
        assert float(accuracy) > 30  # Guessing gives 10.
        assert int(count) == VAL
        return done.stdout, proxy.metric("awning_importance_samples_total") - before

    return run


@pytest.mark.parametrize("name", ["with_pytorch.py", "with_boto3.py", "with_parquet.py"])
def test_one_process(example, name):
    output, reported = example(name, "--epochs=2")
    assert reported == 2 * TRAIN
    assert "epoch 1: carousel draws" in output


def test_ddp_and_its_checkpoint(example):
    options = ("with_ddp.py", "--epochs=3", "--checkpoint=saved.pt")
    assert example(*options, ranks=2)[1] == 3 * TRAIN
    output, reported = example(*options, ranks=1)
    assert reported == TRAIN - 2 * 64
    assert "resumed at draw 128" in output


def test_lightning_on_two_devices_and_its_checkpoint(example, tmp_path):
    assert example("with_lightning.py", "--epochs=4", "--devices=2")[1] == 4 * TRAIN
    [checkpoint] = tmp_path.glob("checkpoints/*")
    output, reported = example("with_lightning.py", "--epochs=5", f"--resume={checkpoint}")
    assert reported == TRAIN
    assert "epoch 4: carousel draws" in output


@pytest.mark.parametrize(
    ("arguments", "resume"),
    [
        (["with_split.py", "s3://fashion-mnist"], []),
        (["with_tokens.py", "s3://text", "--sampling=uniform"], []),
        (
            ["with_trainer.py", "s3://fashion-mnist", "--sampling=uniform", "--save-steps=6"],
            ["--resume"],
        ),
    ],
    ids=["split", "tokens", "trainer"],
)
def test_two_ranks_killed_in_mid_epoch_end_with_the_same_weights(
    proxy, tmp_path, arguments, resume
):
    def run(folder, *before, after=()):
        (tmp_path / folder).mkdir(exist_ok=True)
        script = (EXAMPLES / arguments[0], *arguments[1:], "--epochs=3", "--workers=0")
        return scripts.run(proxy, *before, *script, *after, ranks=2, cwd=tmp_path / folder).stdout

    whole = run("whole")
    weights = re.search(r"^weights \w+$", whole, re.MULTILINE)
    assert weights, whole
    if "tokens" in arguments[0]:
        assert float(re.findall(r"perplexity ([\d.]+)", whole)[-1]) < 30  # Guessing gives 256.
    else:
        assert float(re.findall(r"accuracy ([\d.]+)%", whole)[-1]) > 30
    assert "SIGKILL" in run("killed", Path(__file__).with_name("killer.py"))
    resumed = run("killed", after=resume)
    assert re.search(r"epoch 1: .*resumed at draw", resumed), resumed
    assert weights[0] in resumed
