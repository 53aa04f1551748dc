"""Two ranks under torchrun, each beside its own node of a cluster."""

import json
import os
import sys
from pathlib import Path

import scripts
import torch
import torch.distributed as dist
from trainer import flat, in_plan_order, loader_for

import awning
from harness.cluster import address, pooled

EPOCHS = 3


def test_ranks_get_equal_shares_of_one_plan_and_read_mostly_from_their_own_node(
    origin, url, tmp_path
):
    with pooled(origin, tmp_path, 2, memory="1MiB") as cluster:
        endpoints = [node.url for node in cluster.nodes]
        run = scripts.run(cluster.nodes[0], __file__, url, tmp_path, *endpoints, ranks=2)
        assert run.returncode == 0, run.stdout
        assert "once for each rank" not in run.stdout
        ranks = [json.loads((tmp_path / f"rank-{rank}").read_text()) for rank in range(2)]
        assert ranks[0]["job"] == ranks[1]["job"]
        assert ranks[0]["model"] == ranks[1]["model"]
        for epoch in range(EPOCHS):
            shares = [rank["epochs"][epoch] for rank in ranks]
            assert [len(flat(share)) for share in shares] == [501, 500]
            for node in cluster.nodes:
                plan = node.post("/plan", {"job": ranks[0]["job"], "epoch": epoch}).ok().json()
                assert in_plan_order(shares) == plan["ids"]
        for node in cluster.nodes:
            local, peer = (node.metric("awning_reads_total", source=it) for it in ("hit", "peer"))
            print(f"{local} local and {peer} peer hits")
            assert local >= max(200, 0.8 * (local + peer))
            assert awning.Client(node.url).job("any", url).machine == address(node)


def test_a_rank_is_told_that_a_dataset_before_its_process_group_is_not_shared(
    origin, url, tmp_path, monkeypatch, caplog
):
    with pooled(origin, tmp_path, 1) as cluster:
        client = awning.Client(cluster.nodes[0].url)
        awning.Dataset(url, client=client)
        assert "init_process_group" not in caplog.text
        monkeypatch.setenv("WORLD_SIZE", "2")
        awning.Dataset(url, client=client)
        assert "init_process_group" in caplog.text


def main(url, folder, endpoints):
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    os.environ["AWNING_ENDPOINT"] = endpoints[rank]
    loader, epochs = loader_for(url), []
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(EPOCHS):
        epochs.append([])
        for batch in loader.batches():
            optimizer.zero_grad()
            batch.report(model(batch.data[:, None] / 1000)[:, 0] ** 2).backward()
            optimizer.step()
            epochs[-1].append([] if batch.filler else batch.data.tolist())
    weights = [parameter.item() for parameter in model.parameters()]
    record = {"job": loader.state_dict()["job"], "epochs": epochs, "model": weights}
    (folder / f"rank-{rank}").write_text(json.dumps(record))
    dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), sys.argv[3:])
