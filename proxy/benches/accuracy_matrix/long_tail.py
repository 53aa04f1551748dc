"""Long-tailed classes: the definitions of nouns in WordNet (Princeton University), by hypernym."""

import random
import re
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.optim.lr_scheduler import LRScheduler

from .task import Task, cosine

NOUNS = Path("/usr/share/wordnet/data.noun")
ENTRY = re.compile(r" @i? (\d{8}) n .*?\| (.*)")
CLASSES, VOCABULARY, WORDS, WIDTH = 500, 4096, 24, 48
TESTED_ONE_IN = 5


class LongTail(Task):
    """A bag of words. A row holds 16-bit numbers: the class, its words, and zeros to fill it."""

    batch = 100

    def __init__(self) -> None:
        definitions = defaultdict(list)
        for hypernym, definition in ENTRY.findall(NOUNS.read_text()):
            definitions[hypernym].append(re.findall("[a-z]+", definition.lower()))
        classes = sorted(definitions.values(), key=len, reverse=True)[:CLASSES]
        counts = Counter(word for members in classes for words in members for word in words)
        numbers = {word: at for at, (word, _) in enumerate(counts.most_common(VOCABULARY - 1), 1)}
        train: list[list[int]] = []
        test: list[list[int]] = []
        for label, members in enumerate(classes):
            for at, words in enumerate(members):
                known = [numbers[word] for word in words if word in numbers]
                (train if at % TESTED_ONE_IN else test).append(
                    [label, *(known + [0] * WORDS)[:WORDS]]
                )
        random.Random(0).shuffle(train)
        super().__init__(*(np.array(rows, np.int16).view(np.uint8) for rows in (train, test)))

    def network(self) -> nn.Module:
        words = nn.EmbeddingBag(VOCABULARY, WIDTH, padding_idx=0)
        nn.init.normal_(words.weight, std=0.1)
        return nn.Sequential(words, nn.Dropout(0.3), nn.Linear(WIDTH, CLASSES))

    def schedule(self, model: nn.Module, steps: int) -> LRScheduler:
        return cosine(torch.optim.AdamW(model.parameters(), 0.01, fused=True), steps)

    def predict(self, model: nn.Module, rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        numbers = rows.view(torch.int16).long()
        return model(numbers[:, 1:]), numbers[:, 0]

    def score(self, guesses: torch.Tensor, answers: torch.Tensor, loss: float) -> float:
        """The mean of the classes' recall, in percent."""
        return 100 * float(
            (answers.bincount((guesses == answers).double()) / answers.bincount()).mean()
        )
