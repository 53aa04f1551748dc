"""One run through a fresh proxy. Every byte that its model trains on has come through /batch."""

import math
from dataclasses import dataclass
from pathlib import Path

import torch

import awning
from harness import Proxy

from .learner import Learner
from .orders import echoed, planned, total_draws
from .results import Result
from .runs import VARIANTS, Run
from .task import Task

BUCKET = "data"
URL = f"s3://{BUCKET}"


@dataclass(frozen=True)
class Bench:
    task: Task
    origin: Path
    memory: float
    """What all the samples would take of the cache, with their keys and headers."""

    @staticmethod
    def lay_out(task: Task, origin: Path) -> "Bench":
        """Stores a whole number of minibatches."""
        samples = len(task.train) - len(task.train) % task.batch
        (origin / BUCKET).mkdir(parents=True)
        for number, row in enumerate(task.train[:samples]):
            (origin / BUCKET / f"{number:05}").write_bytes(row.tobytes())
        with Proxy(origin, policy="keep") as proxy, awning.Client(proxy.url) as client:
            client.job("cost", URL).read(range(task.batch))
            cost = proxy.metric("awning_cache_bytes") / proxy.metric("awning_cache_objects")
        return Bench(task, origin, samples * cost)

    def measure(self, run: Run) -> Result:
        torch.set_num_threads(1)
        torch.set_flush_denormal(True)  # A dead unit's momentum would slow every step down.
        variant, setting, batch = VARIANTS[run.variant], run.setting, self.task.batch
        memory = math.ceil(self.memory * setting.cache / 100)
        with (
            Proxy(self.origin, memory=memory, policy=variant.policy, ttl="forever") as proxy,
            awning.Client(proxy.url) as client,
        ):
            job = client.job(
                "bench",
                URL,
                sampling=variant.sampling,
                params=variant.params,
                seed=run.seed,
                epochs=setting.epochs,
            )
            draws = total_draws(run, len(job))
            learner, hits = Learner(self.task, run.seed, math.ceil(draws / batch)), []
            for ids, weights in (echoed if run.variant == "echo" else planned)(job, run):
                for at in range(0, len(ids), batch):
                    own = ids[at : at + batch]
                    losses = learner.step(job.read(own), weights[at : at + batch])
                    if variant.sampling != "uniform":
                        job.report(own, losses)
                hits.append(proxy.metric("awning_reads_total", source="hit"))
            if proxy.metric("awning_policy_faults_total"):
                raise RuntimeError(f"{run.name}: the policy faulted:\n{proxy.log}")
            score, loss = learner.test()
            return Result(score, loss, proxy.fetches(), (hits[-1] - hits[0]) / (draws - len(job)))
