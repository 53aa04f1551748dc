"""A loader whose proxy restarts with `--state-dir`."""

from trainer import flat, loader_for, train

import awning


def test_an_epoch_goes_on_with_its_scores_and_with_prefetch(serve, origin, url, tmp_path, caplog):
    proxy = serve(origin, memory="1MiB", state_dir=tmp_path)
    options = {"job": "steady", "sampling": "carousel", "params": {"fetch": 0.6}}
    loader = loader_for(url, client=awning.Client(proxy.url), **options)
    scored, seen = len(set(flat(train(loader)))), []
    for step, ids in enumerate(loader):
        if step == 3:
            plan = proxy.post("/plan", {"job": "steady", "epoch": 1}).ok().json()["ids"]
            proxy.restart()
            assert proxy.admin("GET", "/jobs/steady").ok().json()["scored"] >= scored
        loader.report(ids / 1000)
        seen += ids.tolist()
    assert (seen, "registering it again" in caplog.text) == (plan, False)
    assert proxy.metric("awning_reads_total", source="prefetched") > 100
