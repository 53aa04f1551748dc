"""A model of the characters in GCIDE, the GNU Collaborative International Dictionary of English."""

import gzip
import math
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.optim.lr_scheduler import LRScheduler

from .task import Task, cosine

DICTIONARY = Path("/usr/share/dictd/gcide.dict.dz")
CHARACTERS, CONTEXT, WIDTH, HEADS = 128, 32, 64, 2
TRAINING_ROWS, TEST_ROWS = 12_000, 8_000


class Transformer(nn.Module):
    """It has one layer."""

    def __init__(self) -> None:
        super().__init__()
        self.characters = nn.Embedding(CHARACTERS, WIDTH)
        self.places = nn.Parameter(torch.randn(CONTEXT, WIDTH))
        self.project = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.feed = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 2 * WIDTH), nn.ReLU(), nn.Linear(2 * WIDTH, WIDTH)
        )
        self.head = nn.Linear(WIDTH, CHARACTERS)

    def forward(self, text: torch.Tensor) -> torch.Tensor:
        state = self.characters(text) + self.places
        query, key, value = self.project(state).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        heard = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        state = state + heard.transpose(1, 2).flatten(2)
        logits: torch.Tensor = self.head(state + self.feed(state))
        return logits.transpose(1, 2)


class Language(Task):
    """A row is a stretch of text from a random place."""

    batch = 40

    def __init__(self) -> None:
        words = gzip.decompress(DICTIONARY.read_bytes()).split()
        text = np.frombuffer(b" ".join(words), np.uint8) % CHARACTERS
        rows = text[: len(text) - len(text) % (CONTEXT + 1)].reshape(-1, CONTEXT + 1)
        rows = np.random.default_rng(0).choice(rows, TRAINING_ROWS + TEST_ROWS, replace=False)
        super().__init__(rows[:TRAINING_ROWS], rows[TRAINING_ROWS:])

    def network(self) -> nn.Module:
        return Transformer()

    def schedule(self, model: nn.Module, steps: int) -> LRScheduler:
        return cosine(torch.optim.AdamW(model.parameters(), 0.01, fused=True), steps)

    def predict(self, model: nn.Module, rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return model(rows[:, :-1].long()), rows[:, 1:].long()

    def score(self, guesses: torch.Tensor, answers: torch.Tensor, loss: float) -> float:
        """Perplexity."""
        return math.exp(loss)
