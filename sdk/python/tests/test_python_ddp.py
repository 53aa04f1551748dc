"""Two ranks under torchrun, killed in mid-epoch and resumed on three."""

import json

import scripts
import torch
import trainer
from trainer import in_plan_order

from awning._place import place
from harness import FaultyOrigin


def recorded(folder, world, epoch):
    """Each rank's batches in `epoch`."""
    files = (folder / f"world-{world}-rank-{rank}" for rank in range(world))
    steps = [list(map(json.loads, file.read_text().splitlines())) for file in files]
    return [[ids for number, ids in rank if number == epoch] for rank in steps]


def test_a_killed_run_resumes_with_exactly_the_samples_it_had_left(small_proxy, url, tmp_path):
    def plan(epoch):
        return small_proxy.post("/plan", {"job": job, "epoch": epoch}).ok().json()["ids"]

    def record(exchange):
        asked.append(json.loads(exchange.body))
        exchange.send(exchange.fetch())

    asked = []
    with FaultyOrigin(small_proxy) as relay:
        relay.inject(record, when=lambda request: request.target == "/plan")
        killed = scripts.run(relay, trainer.__file__, url, tmp_path, 3, "1:3", ranks=2)
    assert "SIGKILL" in killed.stdout, killed.stdout
    assert killed.stdout.count("epoch 0: carousel draws") == 1
    assert asked[0]["world"] == 2
    assert asked[0].get("places") == (None if place()["node"] is None else [place()] * 2)
    job = torch.load(tmp_path / "checkpoint.pt")["job"]
    assert len(small_proxy.status()["jobs"]) == 1  # One job serves both ranks.
    assert small_proxy.metric("awning_importance_samples_total") >= 1001
    first = recorded(tmp_path, 2, 0)
    assert list(map(len, first)) == [11, 11]
    assert in_plan_order(first) == plan(0)
    interrupted, done = plan(1), in_plan_order(recorded(tmp_path, 2, 1))
    assert len(done) == 400

    small_proxy.restart()
    resumed = scripts.run(small_proxy, trainer.__file__, url, tmp_path, 3, "never", ranks=3)
    assert resumed.returncode == 0, resumed.stdout
    assert done + in_plan_order(recorded(tmp_path, 3, 1)) == interrupted
    assert in_plan_order(recorded(tmp_path, 3, 2)) == plan(2)
    assert small_proxy.metric("awning_importance_samples_total") == 601 + 1001


APART = """
import sys, torch.distributed as dist, awning
dist.init_process_group("gloo")
client = awning.Client(sys.argv[2 + dist.get_rank()])
loader = awning.DataLoader(awning.Dataset(sys.argv[1], client=client), 50, sampling="shade")
for epoch in range(2):
    for batch in loader.batches():
        batch.report(batch.ids.float())
    print("finished", epoch, flush=True)
"""


def test_ranks_on_separate_proxies_stop_once_their_plans_differ(small_proxy, serve, url, tmp_path):
    other, script = serve(small_proxy.flags["origin"], memory="100KiB"), tmp_path / "apart.py"
    script.write_text(APART)
    run = scripts.run(small_proxy, script, url, small_proxy.url, other.url, ranks=2)
    assert "finished 0" in run.stdout
    assert "rank 1 was given another plan than rank 0" in run.stdout
