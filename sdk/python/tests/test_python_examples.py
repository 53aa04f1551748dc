"""Each script in examples/training learns from a little of Fashion-MNIST."""

import re

import pytest
import scripts

from harness import REPOSITORY

EXAMPLES = REPOSITORY / "examples/training"
TRAIN, VAL = 900, 101


@pytest.fixture(scope="module", autouse=True)
def images(origin, shared_proxy):
    sizes = (f"--train={TRAIN}", f"--val={VAL}")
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


@pytest.mark.parametrize("name", ["with_pytorch.py", "with_boto3.py"])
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
