"""A task's model in training."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F

from .task import Task


class Learner:
    def __init__(self, task: Task, seed: int, steps: int) -> None:
        torch.manual_seed(seed)
        self._task = task
        self._device = "cuda" if torch.cuda.is_available() else "cpu"
        self._model = task.network().to(self._device)
        self._schedule = task.schedule(self._model, steps)

    def step(self, objects: Sequence[bytes], weights: Sequence[float]) -> list[float]:
        """Descends on the weighted mean loss, and returns each sample's own."""
        rows = torch.frombuffer(bytearray().join(objects), dtype=torch.uint8).view(len(objects), -1)
        logits, answers = self._task.predict(self._model, rows.to(self._device))
        losses = F.cross_entropy(logits, answers, reduction="none").view(len(rows), -1).mean(1)
        optimizer = self._schedule.optimizer
        optimizer.zero_grad()
        torch.autograd.backward((losses * torch.tensor(weights, device=self._device)).mean())
        optimizer.step()
        self._schedule.step()
        return losses.tolist()

    @torch.no_grad()
    def test(self) -> tuple[float, float]:
        """The task's score, and the mean loss."""
        self._model.eval()
        rows = torch.tensor(self._task.test, device=self._device)
        parts = [self._task.predict(self._model, part) for part in torch.split(rows, 1000)]
        logits, answers = (torch.cat(column).cpu() for column in zip(*parts, strict=True))
        loss = float(F.cross_entropy(logits, answers))
        return self._task.score(logits.argmax(1), answers, loss), loss
