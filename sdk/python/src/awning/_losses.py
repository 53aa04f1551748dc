"""Losses and weights as tensors: checked, and moved without waiting for a GPU."""

from collections.abc import Callable
from typing import Any

import torch

Download = Callable[[], list[Any]]


def check_losses(losses: object, count: int) -> None:
    """Raise unless `losses` is a tensor of one loss for each of `count` samples."""
    if not isinstance(losses, torch.Tensor):
        raise TypeError(
            f'report needs the tensor that reduction="none" gives, not a {type(losses).__name__}'
        )
    if losses.dim() == 0:
        raise ValueError('report needs one loss per sample, not a scalar: pass reduction="none"')
    if losses.shape != (count,):
        hint = "; average each sample's with .flatten(1).mean(1)" if losses.dim() > 1 else ""
        if losses.dim() == 1 and len(losses) < count:
            hint = "; if collate_fn drops samples, say which are left with kept="
        raise ValueError(
            f"report needs one loss for each of {count} samples, "
            f"not the shape {tuple(losses.shape)}{hint}"
        )


def weighted_mean(losses: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    return (losses * upload(weights, losses.device)).mean()


def upload(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """`tensor` on `device`, without waiting for the work that is queued there."""
    if tensor.is_cpu and device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def download(tensor: torch.Tensor) -> Download:
    """Start to copy `tensor` as it is now. The result waits for the copy and gives the values."""
    tensor = tensor.detach()
    if not tensor.is_cuda:
        return tensor.clone().tolist
    copy = tensor.to("cpu", non_blocking=True)
    copied = torch.cuda.Event(blocking=True)  # type: ignore[no-untyped-call]
    copied.record(torch.cuda.current_stream(tensor.device))

    def finish() -> list[Any]:
        copied.synchronize()
        return copy.tolist()

    return finish
