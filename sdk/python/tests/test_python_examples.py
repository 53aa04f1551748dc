"""Each script in examples/training learns from a little data."""

import json
import re
import shutil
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
    ("script", "ranks", "done"),
    [(["with_accelerate.py"], 2, 6 * 64), (["with_fabric.py", "--devices=2"], None, 6 * 128)],
    ids=["accelerate", "fabric"],
)
def test_a_framework_on_two_ranks_and_its_checkpoint(example, script, ranks, done):
    assert example(*script, "--epochs=3", ranks=ranks)[1] == 3 * TRAIN
    output, reported = example(script[0], "--epochs=3")
    assert reported == TRAIN - done
    assert f"resumed at draw {done}" in output


def has_learned(output):
    if perplexities := re.findall(r"perplexity ([\d.]+)", output):
        return float(perplexities[-1]) < 60  # Guessing gives 256.
    return any(float(it) > 30 for it in re.findall(r"accuracy ([\d.]+)%", output))


@pytest.mark.parametrize(
    ("name", "bucket"),
    [
        ("with_split.py", "fashion-mnist"),
        ("with_tokens.py", "text"),
        ("with_trainer.py", "fashion-mnist"),
    ],
)
def test_undoing_the_five_lines_of_the_readme_gives_an_ordinary_script(
    proxy, origin, tmp_path, name, bucket
):
    moving = (EXAMPLES / "README.md").read_text().partition("## Moving")[2]
    diff = re.search(rf"^`{name}`.*?```diff\n(.*?)```", moving, re.DOTALL | re.MULTILINE)[1]
    changes = re.findall(r"((?:-.*\n)+)\+(.*)\n", diff)
    assert len(changes) == 5
    script = (EXAMPLES / name).read_text()
    for old, new in changes:
        [indent] = re.findall(rf"^( *){re.escape(new)}  # changed$", script, re.MULTILINE)
        lines = "".join(f"{indent}{line[1:]}\n" for line in old.splitlines())
        script = script.replace(f"{indent}{new}  # changed\n", lines)
    assert "awning" not in script
    (tmp_path / name).write_text(script)
    shutil.copy(EXAMPLES / "common.py", tmp_path)
    options = (origin / bucket, "--epochs=2", "--workers=0")
    done = scripts.run(proxy, name, *options, ranks=1, cwd=tmp_path)
    assert done.returncode == 0, done.stdout
    assert has_learned(done.stdout), done.stdout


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
def test_two_ranks_killed_in_mid_epoch_get_what_was_left_and_end_with_the_same_weights(
    proxy, tmp_path, arguments, resume
):
    def run(name, kill_at, *options):
        """Returns the output, and each rank's batches."""
        folder = tmp_path / name
        folder.mkdir(exist_ok=True)
        script = (EXAMPLES / arguments[0], *arguments[1:], "--epochs=3", "--workers=0", *options)
        killer = Path(__file__).with_name("killer.py")
        output = scripts.run(proxy, killer, kill_at, *script, ranks=2, cwd=folder).stdout
        records = [(folder / f"batches-{rank}").read_text().splitlines() for rank in range(2)]
        return output, [list(map(json.loads, lines)) for lines in records]

    whole, every = run("whole", "never")
    assert has_learned(whole), whole
    assert "SIGKILL" in run("killed", "1:10")[0]
    resumed, left = run("killed", "never", *resume)
    # Each script saved last after six batches of its second epoch.
    done = [epoch for epoch, _ in every[0]].index(1) + 6
    assert left == [batches[done:] for batches in every]
    assert re.search(r"^weights \w+$", whole, re.MULTILINE)[0] in resumed
