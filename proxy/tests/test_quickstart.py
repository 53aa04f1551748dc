"""The README's first command, on a small subset."""

import re
import subprocess
import sys

from harness import BINARY, REPOSITORY, clean_env

ROW = re.compile(r"^ *\d+  (\w+) +([\d.]+)% +([\d,]+) +([\d.]+)%$", re.MULTILINE)
IMAGES = 1000


def quickstart(*arguments, **variables):
    env = clean_env({"AWNING_BIN": str(BINARY), "QUICKSTART_PYTHON": sys.executable} | variables)
    command = [REPOSITORY / "examples/quickstart/run", *map(str, arguments)]
    return subprocess.run(command, env=env, capture_output=True, text=True, check=False)


def test_it_learns_and_the_swap_to_shade_cuts_origin_fetches():
    run = quickstart("--images", IMAGES, "--lru-epochs", 2, "--shade-epochs", 3)
    assert run.returncode == 0, run.stderr
    policies, hits, fetches, accuracy = zip(*ROW.findall(run.stdout), strict=True)
    assert policies == ("lru",) * 2 + ("shade",) * 3
    fetches = [int(count.replace(",", "")) for count in fetches]
    assert fetches[0] == IMAGES
    assert fetches[-1] < 0.7 * fetches[1]
    assert float(hits[-1]) > max(40, 2 * float(hits[1]))
    assert float(accuracy[-1]) > 60
    cached = int(re.search(r"(\d+) images stay cached", run.stdout)[1])
    assert 0.18 * IMAGES < cached < 0.22 * IMAGES


def test_a_missing_binary_or_dataset_is_one_line_that_names_the_setting(tmp_path):
    for name in ("AWNING_BIN", "FASHION_MNIST_DIR"):
        run = quickstart(**{name: str(tmp_path / "absent")})
        assert run.returncode == 1
        (line,) = run.stderr.splitlines()
        assert name in line
