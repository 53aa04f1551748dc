"""Losses on the device reach the proxy unchanged, and a report does not wait for the GPU."""

import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from itertools import product
from statistics import median

import torch

import awning

from .bench import Bench, occupy_gpu, require

# The proxy shows the losses of a job's 20 hardest samples.
SAMPLES = 20
BATCH = 4
DTYPES = [torch.float32, torch.bfloat16, torch.float16]

Report = Callable[[torch.Tensor], torch.Tensor]
Step = tuple[list[int], Report]


def check(bench: Bench) -> None:
    data = bench.numbers("losses", SAMPLES)
    for number, (way, dtype) in enumerate(product(("DataLoader", "Sampler"), DTYPES)):
        job = f"losses-{number}"
        epochs = (loader_epochs if way == "DataLoader" else sampler_epochs)(bench, data, job)
        # The first epoch loads the kernels, for which CUDA itself waits.
        report_epoch(bench, next(epochs), dtype, scale=1, busy=False)
        seconds = []
        for scale, own_stream in (2, False), (3, True):
            stream = torch.cuda.Stream() if own_stream and bench.on_gpu else None  # type: ignore[no-untyped-call]
            with torch.cuda.stream(stream) if stream else nullcontext():
                seconds += report_epoch(bench, next(epochs), dtype, scale, busy=bench.on_gpu)
            shown = bench.proxy.admin("GET", f"/jobs/{job}").ok().json()["hardest"]
            held = {it["id"]: it["loss"] for it in shown}
            sent = {it: loss_of(it, scale) for it in range(SAMPLES)}
            require(held == sent, f"the proxy holds the {dtype} losses {sent}; it holds {held}")
        print(f"{way}, {dtype}: the losses arrived; a report takes {1e6 * median(seconds):.0f} µs")


def loss_of(sample: int, scale: int) -> float:
    """Exact even in bfloat16."""
    return (sample + 1) * scale / 8


def loader_epochs(bench: Bench, data: awning.Dataset, job: str) -> Iterator[Iterator[Step]]:
    loader = awning.DataLoader(data, BATCH, sampling="uniform", job=job)
    while True:
        yield ((batch.ids.tolist(), batch.report) for batch in loader.batches())


def sampler_epochs(bench: Bench, data: awning.Dataset, job: str) -> Iterator[Iterator[Step]]:
    """The indices are on the device too, as when a framework moves the whole batch there."""
    sampler = awning.Sampler("s3://losses", sampling="uniform", job=job, client=bench.client())

    def step(ids: list[int]) -> Step:
        return ids, partial(sampler.report, on_device(bench, torch.tensor(ids)))

    while True:
        yield map(step, torch.utils.data.BatchSampler(sampler, BATCH, drop_last=False))


def on_device(bench: Bench, tensor: torch.Tensor) -> torch.Tensor:
    return tensor.pin_memory().to(bench.device, non_blocking=True) if bench.on_gpu else tensor


def report_epoch(
    bench: Bench, steps: Iterator[Step], dtype: torch.dtype, scale: int, busy: bool
) -> list[float]:
    """With `busy`, the GPU is at work throughout. Returns the seconds that each report took."""
    seconds, results, work = [], [], None
    for ids, report in steps:
        values = torch.tensor([loss_of(it, scale) for it in ids], dtype=dtype)
        if busy and work is None:
            work = occupy_gpu()
        leaf = on_device(bench, values).requires_grad_()
        losses = leaf.clone()
        began = time.perf_counter()
        mean = report(losses)
        seconds.append(time.perf_counter() - began)
        if work:
            require(not work.query(), "a report does not wait for the GPU")  # type: ignore[no-untyped-call]
        mean.backward()  # type: ignore[no-untyped-call]
        losses.detach().zero_()  # The report must have taken them as they were.
        results.append((values, mean, leaf))
    for values, mean, leaf in results:
        require(mean.item() == values.float().mean().item(), "a report returns the mean")
        require(leaf.grad is not None and (leaf.grad == 1 / BATCH).all(), "it has a gradient")
    return seconds
