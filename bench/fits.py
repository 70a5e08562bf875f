"""One small GPT-2 under a library's Trainer: the stock one with DDP, or Paceline's.

It leaves the times of its steps in a file.
"""

import argparse
import json
import os
import tempfile
import time
from pathlib import Path
from typing import Any

import lightning.pytorch as pl
import torch
import transformers
from torch.utils.data import DataLoader

VOCABULARY, TOKENS, BATCH_SIZE = 8192, 32, 16
WORKERS = int(os.environ.get("WORLD_SIZE", "0"))  # Only under torchrun.
OWN_BATCH_SIZE = BATCH_SIZE // (WORKERS or 1)

times: list[float] = []


def make_model() -> Any:
    torch.manual_seed(0)
    config = transformers.GPT2Config(vocab_size=VOCABULARY, n_embd=256, n_layer=4, n_head=4)
    return transformers.GPT2LMHeadModel(config)


def make_data(steps: int) -> list[dict[str, torch.Tensor]]:
    rows = torch.randint(VOCABULARY, (steps * BATCH_SIZE, TOKENS))
    return [{"input_ids": row, "labels": row} for row in rows]


def with_transformers(steps: int, folder: str) -> bool:
    """Returns whether this process is the one to report."""

    class Clock(transformers.TrainerCallback):  # type: ignore[misc]
        def on_step_end(self, *_: Any, **__: Any) -> None:
            times.append(time.time())

    kind = transformers.Trainer
    if not WORKERS:
        from paceline.transformers import Trainer as kind  # noqa: N813
    args = transformers.TrainingArguments(
        folder,
        max_steps=steps,
        per_device_train_batch_size=OWN_BATCH_SIZE,
        use_cpu=True,
        save_strategy="no",
        disable_tqdm=True,
        ddp_find_unused_parameters=False,
    )
    trainer = kind(make_model(), args, train_dataset=make_data(steps), callbacks=[Clock()])
    trainer.train()
    return bool(trainer.is_world_process_zero())


class Module(pl.LightningModule):  # type: ignore[misc]
    def __init__(self, *, is_automatic: bool) -> None:
        super().__init__()
        self.model, self.automatic_optimization = make_model(), is_automatic

    def training_step(self, batch: dict[str, torch.Tensor]) -> Any:
        self.log("loss", loss := self.model(**batch).loss)
        if not self.automatic_optimization:
            self.optimizers().zero_grad()
            self.manual_backward(loss)
            self.optimizers().step()
        return loss

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        times.append(time.time())

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), fused=True)


def with_lightning(steps: int, folder: str, *, is_automatic: bool) -> bool:
    kind, ddp = pl.Trainer, {"strategy": "ddp", "devices": WORKERS} if WORKERS else {}
    if not WORKERS:
        from paceline.lightning import Trainer as kind  # noqa: N813
    quiet = {"enable_checkpointing": False, "enable_progress_bar": False}
    trainer = kind(accelerator="cpu", max_steps=steps, default_root_dir=folder, **ddp, **quiet)
    trainer.fit(Module(is_automatic=is_automatic), DataLoader(make_data(steps), OWN_BATCH_SIZE))  # type: ignore[arg-type]
    return bool(trainer.is_global_zero)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["transformers", "lightning", "manual"])
    parser.add_argument("steps", type=int)
    parser.add_argument("out", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.kind == "transformers":
            reports = with_transformers(options.steps, folder)
        else:
            reports = with_lightning(options.steps, folder, is_automatic=options.kind != "manual")
    if reports:
        options.out.write_text(json.dumps(times))


if __name__ == "__main__":
    main()
