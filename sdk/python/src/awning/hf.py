"""Hugging Face's `Trainer`, reading through Awning and reporting each sample's loss."""

import os
from collections import deque
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, Literal

try:
    import torch
    import transformers
except ModuleNotFoundError as error:
    raise ImportError("awning.hf needs Hugging Face: pip install 'transformers[torch]'") from error

from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
from transformers.trainer_utils import get_last_checkpoint, seed_worker

from ._batch import Batch
from ._loader import DataLoader
from ._log import logger
from ._losses import upload

__all__ = ["Trainer"]

_STATE_FILE = "awning_loader.pt"
_IGNORED_LABEL = -100


class Trainer(transformers.Trainer):
    """Takes the place of `transformers.Trainer`, for a `train_dataset` that `DataLoader` takes.

    It reports each sample's cross-entropy for causal language models and for classifiers with one
    label for each sample. With any other loss it trains without reports.

    Args:
        sampling: As in `awning.DataLoader`, and so are `params`, `job`, `on_error` and
            `max_skipped`.

    The other arguments are those of `transformers.Trainer`.
    """

    def __init__(
        self,
        *args: Any,
        sampling: str | None = None,
        params: Mapping[str, Any] | None = None,
        job: str | None = None,
        on_error: Literal["raise", "skip"] = "raise",
        max_skipped: float = 0.1,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        if self.args.train_sampling_strategy not in ("random", "sequential"):
            raise ValueError(
                f"train_sampling_strategy={self.args.train_sampling_strategy!r} reads every sample "
                'before training; use "random" or "sequential"'
            )
        self._loader_options = {
            "sampling": sampling,
            "params": params,
            "job": job,
            "on_error": on_error,
            "max_skipped": max_skipped,
        }
        self._inputs: _Inputs | None = None
        self._batch: Batch | None = None
        self._checkpoint: str | None = None
        self._has_warned = False

    @property
    def loader(self) -> DataLoader | None:
        """The loader of the latest call of `train`."""
        return None if self._inputs is None else self._inputs.loader

    def train(self, resume_from_checkpoint: Any = None, *args: Any, **kwargs: Any) -> Any:
        checkpoint = resume_from_checkpoint
        if checkpoint is True:
            checkpoint = get_last_checkpoint(self.args.output_dir)  # type: ignore[no-untyped-call]
        self._checkpoint = os.fspath(checkpoint) if checkpoint else None
        try:
            return super().train(resume_from_checkpoint, *args, **kwargs)
        finally:
            if self._inputs is not None:
                self._inputs.loader.close()

    def get_train_dataloader(self) -> Any:
        if self.train_dataset is None:
            raise ValueError("training needs a train_dataset")
        args = self.args
        # The processes that share a model by tensor or by context read the same batches.
        peers = self.get_tp_size() * self.get_cp_size()
        rank = args.process_index // peers
        options: dict[str, Any] = {
            "shuffle": args.train_sampling_strategy == "random",
            "seed": args.seed if args.data_seed is None else args.data_seed,
            "epochs": None if args.max_steps > 0 else max(1, round(args.num_train_epochs)),
            "rank": rank,
            "world": args.world_size // peers,
            "drop_last": args.dataloader_drop_last,
            "collate_fn": self._get_collator_with_removed_columns(self.data_collator, "Training"),
            "num_workers": args.dataloader_num_workers,
            "pin_memory": args.dataloader_pin_memory,
            "persistent_workers": args.dataloader_persistent_workers,
            "prefetch_factor": args.dataloader_prefetch_factor,
            "multiprocessing_context": args.dataloader_multiprocessing_context,
            "worker_init_fn": partial(
                seed_worker, num_workers=args.dataloader_num_workers, rank=rank
            ),
        }
        options |= self._loader_options
        loader = DataLoader(self.train_dataset, self._train_batch_size, **options)
        if self._checkpoint and not args.ignore_data_skip:
            path = os.path.join(self._checkpoint, _STATE_FILE)
            if os.path.exists(path):
                loader.load_state_dict(torch.load(path, weights_only=True))
            else:
                logger.warning("%s is missing, so this epoch's order is drawn anew", path)
        self._inputs = _Inputs(loader)
        return self._inputs

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        dataloader.skip = num_batches
        return dataloader

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Any:
        self._batch = None if self._inputs is None else self._inputs.claim(inputs)
        try:
            return super().training_step(model, inputs, num_items_in_batch)
        finally:
            self._batch = None

    def compute_loss(
        self, model: Any, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        batch, labels = self._batch, inputs.get("labels")
        loss, outputs = super().compute_loss(model, inputs, True, num_items_in_batch)
        if batch is not None and batch.filler:
            loss = loss * 0
        elif batch is not None and not batch._reported:
            loss = self._report(batch, loss, outputs, labels)
        return (loss, outputs) if return_outputs else loss

    def _report(self, batch: Batch, loss: Any, outputs: Any, labels: Any) -> Any:
        """Report the batch if its loss is of a known kind, and weigh `loss` as the plan says."""
        logits = outputs.get("logits") if isinstance(outputs, Mapping) else None
        is_weighted = bool((batch.weights != 1).any())
        with torch.set_grad_enabled(is_weighted):
            losses = self._cross_entropies(logits, labels) if len(batch) == _rows(labels) else None
        if losses is None:
            if not self._has_warned:
                self._has_warned = True
                logger.warning("this model's loss cannot be told by sample, so none is reported")
            return loss
        sums, counts = losses
        batch.report(sums.detach() / counts)
        if not is_weighted:
            return loss
        # `loss` is the sum of `sums` times a factor, which accumulation and the ranks decide.
        factor = (loss / sums.sum().clamp(min=1e-12)).detach()
        return loss + factor * (sums * (upload(batch.weights, sums.device) - 1)).sum()

    def _cross_entropies(self, logits: Any, labels: Any) -> tuple[Any, Any] | None:
        """Each sample's summed cross-entropy, and how many labels that sum has."""
        if self.compute_loss_func is not None or self.label_smoother is not None:
            return None
        if not isinstance(logits, torch.Tensor) or labels.is_floating_point():
            return None
        labels = labels.to(logits.device).long()
        if logits.dim() == 2 and logits.shape[1] > 1 and labels.numel() == len(logits):
            labels = labels.flatten()
            sums = torch.nn.functional.cross_entropy(logits.float(), labels, reduction="none")
            return sums, labels != _IGNORED_LABEL
        if logits.shape[:-1] != labels.shape or labels.dim() != 2 or not self._is_causal():
            return None
        # One sample at a time, since a second copy of all the logits may not fit.
        by_sample = [
            torch.nn.functional.cross_entropy(row[:-1].float(), targets[1:], reduction="sum")
            for row, targets in zip(logits, labels, strict=True)
        ]
        return torch.stack(by_sample), (labels[:, 1:] != _IGNORED_LABEL).sum(1)

    def _is_causal(self) -> bool:
        model = self.accelerator.unwrap_model(self.model, keep_torch_compile=False)
        model = model.get_base_model() if hasattr(model, "get_base_model") else model
        names = {base.__name__ for base in type(model).__mro__}
        return not names.isdisjoint(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.values())

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        # This goes first, so that a checkpoint that is whole for Hugging Face is whole for Awning.
        if self.args.should_save and self._inputs is not None and not self.args.save_only_model:
            name = f"checkpoint-{self.state.global_step}"
            folder = os.path.join(self._get_output_dir(trial=trial), name)
            os.makedirs(folder, exist_ok=True)
            state = self._inputs.loader.state_dict(after=self._inputs.trained)
            torch.save(state, os.path.join(folder, _STATE_FILE))
        super()._save_checkpoint(model, trial)


class _Inputs:
    """A loader's batches as `Trainer` takes them. It reads a whole accumulation ahead."""

    def __init__(self, loader: DataLoader) -> None:
        self.loader = loader
        self.dataset = loader.dataset
        self.batch_size = loader.batch_size
        self.skip = 0
        self.trained: Batch | None = None
        self._waiting: deque[Batch] = deque()

    def __len__(self) -> int:
        return len(self.loader)

    def set_epoch(self, epoch: int) -> None:
        self.loader.set_epoch(epoch)

    def __iter__(self) -> Iterator[Any]:
        skip, self.skip = self.skip, 0
        self._waiting.clear()
        # `Trainer` finds a checkpoint's epoch from its count of steps, so none may be left out.
        for batch in self.loader._passes.batches(skip, every_step=True):
            self._waiting.append(batch)
            yield batch.data

    def claim(self, inputs: Any) -> Batch | None:
        """The batch that is about to be trained on, or `None` if `inputs` are not its data."""
        if not self._waiting:
            return None
        self.trained = self._waiting.popleft()
        return self.trained if self.trained.data is inputs else None


def _rows(labels: Any) -> int | None:
    return len(labels) if isinstance(labels, torch.Tensor) and labels.dim() else None
