# mypy: allow-untyped-calls
"""A small language model under torchrun, from two corpora of token files in set shares."""

from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from common import checksum, parser, resume, save
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from awning import DataLoader, Mix, TokenDataset  # changed

CONTEXT, VOCABULARY, WIDTH = 32, 256, 64
# A sample has one token more than the context: the target of the last input.
WINDOWS: dict[str, Any] = {"length": CONTEXT + 1, "stride": CONTEXT, "dtype": "uint16"}


class LanguageModel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(VOCABULARY, WIDTH)
        self.places = nn.Parameter(torch.zeros(CONTEXT, WIDTH))
        self.block = nn.TransformerEncoderLayer(WIDTH, 2, 4 * WIDTH, dropout=0, batch_first=True)
        self.head = nn.Linear(WIDTH, VOCABULARY)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        mask = nn.Transformer.generate_square_subsequent_mask(CONTEXT)
        hidden = self.block(self.tokens(tokens) + self.places, mask, is_causal=True)
        logits: torch.Tensor = self.head(hidden)
        return logits


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--sampling", default="stream")
    options.add_argument("--checkpoint", type=Path, default=Path("tokens.pt"))
    args = options.parse_args()
    shares = {f"{args.url}/prose": 0.7, f"{args.url}/code": 0.3}

    data = Mix((TokenDataset(url, **WINDOWS), share) for url, share in shares.items())  # changed
    loader = DataLoader(data, 32, sampling=args.sampling, num_workers=args.workers)  # changed
    torch.manual_seed(0)
    model = DistributedDataParallel(LanguageModel())
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    stateful = {"model": model, "optimizer": optimizer, "loader": loader}  # changed
    resume(stateful, args.checkpoint)

    for epoch in range(loader.epoch, args.epochs):  # changed
        losses = []
        for step, batch in enumerate(loader):
            tokens = batch.long()
            loss = F.cross_entropy(model(tokens[:, :-1]).transpose(1, 2), tokens[:, 1:])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.detach())
            if step % 100 == 5:
                save(stateful, args.checkpoint)
        if dist.get_rank() == 0:
            print(f"epoch {epoch}: perplexity {torch.stack(losses).mean().exp():.1f}")
    if dist.get_rank() == 0:
        print(f"weights {checksum(model)}")


if __name__ == "__main__":
    dist.init_process_group("gloo")
    main()
    dist.destroy_process_group()
