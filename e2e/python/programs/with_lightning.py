"""LightningModules as people write them, for the stock Trainer or for Paceline's."""

import csv
import os
import types
from pathlib import Path

import lightning.pytorch as pl
import torch
import torch.nn.functional as F
import torchmetrics
from lightning.pytorch import callbacks, loggers
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, IterableDataset

from e2e.python import calls
from e2e.python.programs import recipes


def sentences(count, seed):
    generator = torch.Generator().manual_seed(seed)
    lengths = torch.randint(3, 12, [count], generator=generator)
    return [1 + number % 7 + torch.arange(length) for number, length in enumerate(lengths)]


def padded(samples):
    return pad_sequence(samples, batch_first=True)


class Causal(pl.LightningModule):
    """Padded, so that its micro-batches have unequal numbers of tokens."""

    def __init__(self, dropout):
        super().__init__()
        self.save_hyperparameters()
        self.embedding, self.recurrent = nn.Embedding(20, 8), nn.GRU(8, 8, batch_first=True)
        self.head = nn.Sequential(nn.Dropout(dropout), nn.Linear(8, 20))
        self.validated = 0  # A sum in an attribute, which cannot be shared out.

    def loss(self, tokens):
        logits = self.head(self.recurrent(self.embedding(tokens[:, :-1]))[0])
        return F.cross_entropy(logits.transpose(1, 2), tokens[:, 1:], ignore_index=0)

    def training_step(self, tokens, batch_idx):
        self.log("loss", loss := self.loss(tokens), on_epoch=True)
        return loss

    def validation_step(self, tokens, batch_idx):
        self.validated += len(tokens)
        self.log("val_loss", self.loss(tokens))

    def on_validation_epoch_end(self):
        self.log("validated", float(self.validated))

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), lr=0.02, eps=1e-4)
        steps = self.trainer.estimated_stepping_batches
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.05, total_steps=steps)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]


def causal(dropout):
    order = torch.Generator().manual_seed(3)
    training = DataLoader(sentences(87, 0), 12, shuffle=True, generator=order, collate_fn=padded)
    data = training, DataLoader(sentences(21, 1), 4, collate_fn=padded)
    monitor = callbacks.LearningRateMonitor("step")
    arguments = {"max_epochs": 3, "gradient_clip_val": 0.2, "val_check_interval": 0.5}
    return Causal(dropout), data, arguments | {"callbacks": [monitor]}


class Classifier(pl.LightningModule):
    def __init__(self, dropout):
        super().__init__()
        self.network = nn.Sequential(
            nn.Linear(6, 16), nn.Tanh(), nn.Dropout(dropout), nn.Linear(16, 3)
        )
        kind = {"task": "multiclass", "num_classes": 3, "average": "macro"}
        self.score = torchmetrics.F1Score(**kind)
        self.correlation = torchmetrics.PearsonCorrCoef()  # Its states cannot be joined.
        several = [
            torchmetrics.Precision(**kind),
            torchmetrics.Recall(**kind),
            torchmetrics.AUROC(**kind),
        ]
        self.scores = torchmetrics.MetricCollection(several, prefix="val_")
        self.outputs, self.batches = [], 0

    def training_step(self, batch, batch_idx):
        logits = self.network(batch[0])
        self.batches += 1
        self.score(logits, batch[1])
        self.correlation.update(logits[:, 1].detach(), batch[1].float())
        self.log("score", self.score, on_step=True, on_epoch=True)
        self.log("correlation", self.correlation, on_step=False, on_epoch=True)
        self.log("samples", float(len(logits)), reduce_fx="sum", on_step=False, on_epoch=True)
        return {"loss": F.cross_entropy(logits, batch[1]), "guesses": logits.argmax(1)}

    def on_train_batch_end(self, outputs, batch, batch_idx):
        self.log("right", (outputs["guesses"] == batch[1]).float().mean())

    def validation_step(self, batch, batch_idx):
        self.scores.update(logits := self.network(batch[0]), batch[1])
        self.outputs.append(logits.argmax(1) == batch[1])
        self.log_dict(self.scores)

    def on_validation_epoch_end(self):
        self.log("val_accuracy", torch.cat(self.outputs).float().mean())
        self.log("distance", abs(self.batches - 32.0))  # The fourth epoch is the best.
        self.outputs.clear()

    def test_step(self, batch, batch_idx):
        self.log("test_loss", F.cross_entropy(self.network(batch[0]), batch[1]))

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), lr=0.3, momentum=0.5)
        plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=0, factor=0.5)
        return {"optimizer": optimizer, "lr_scheduler": plateau, "monitor": "distance"}


class Points(pl.LightningDataModule):
    def setup(self, stage):
        self.training, self.others = recipes.data(90), recipes.data(31)

    def train_dataloader(self):
        return DataLoader(self.training, 12)

    def val_dataloader(self):
        return DataLoader(self.others, 7)

    test_dataloader = val_dataloader


def classifier(dropout):
    """An epoch has 8 batches, so its last group is short, and so is its last batch."""
    best = callbacks.ModelCheckpoint(monitor="distance", save_top_k=2, save_last=True)
    hooks = [callbacks.EarlyStopping("distance", patience=4), best]
    arguments = {"max_epochs": 20, "accumulate_grad_batches": 3, "callbacks": hooks}
    return Classifier(dropout), (Points(),), arguments


class Gan(pl.LightningModule):
    """It toggles, clips and clamps, steps its own scheduler, and keeps an average."""

    def __init__(self, dropout):
        super().__init__()
        self.automatic_optimization = False
        self.generator = nn.Sequential(
            nn.Linear(3, 16), nn.Tanh(), nn.Dropout(dropout), nn.Linear(16, 6)
        )
        self.critic = nn.Sequential(nn.Linear(6, 16), nn.Tanh(), nn.Linear(16, 1))
        self.average = nn.Linear(16, 6).requires_grad_(False)

    def training_step(self, batch, batch_idx):
        for_critic, for_generator = self.optimizers()
        fake = self.generator(batch[0][:, :3].sin())

        self.toggle_optimizer(for_critic)
        critic_loss = self.critic(fake.detach()).mean() - self.critic(batch[0]).mean()
        for_critic.zero_grad()
        self.manual_backward(critic_loss)
        self.clip_gradients(for_critic, gradient_clip_val=0.1, gradient_clip_algorithm="norm")
        for_critic.step()
        self.untoggle_optimizer(for_critic)
        for parameter in self.critic.parameters():
            parameter.data.clamp_(-0.3, 0.3)
        self.log("critic", critic_loss)

        if batch_idx % 2 == 0:
            loss = -self.critic(fake).mean()
            for_generator.zero_grad()
            self.manual_backward(loss)
            for_generator.step()
            self.lr_schedulers().step()
            self.average.weight.lerp_(self.generator[-1].weight.detach(), 0.3)
            self.log_dict({"generator": loss, "at": float(self.global_step)})

    def configure_optimizers(self):
        first = torch.optim.SGD(self.critic.parameters(), lr=0.5)
        second = torch.optim.Adam(self.generator.parameters(), lr=0.02, eps=1e-4)
        return [first, second], [torch.optim.lr_scheduler.ExponentialLR(second, 0.9)]


def gan(dropout):
    return Gan(dropout), (DataLoader(recipes.data(90), 12),), {"max_epochs": 3}


class Endless(IterableDataset):
    def __iter__(self):
        while True:
            yield from sentences(50, 0)


def streamed(dropout):
    module, (_, validation), _ = causal(dropout)
    data = DataLoader(Endless(), 6, collate_fn=padded), validation
    arguments = {"limit_train_batches": 18, "max_steps": 24, "accumulate_grad_batches": 3}
    return module, data, arguments | {"max_epochs": -1}


class Faults(pl.Callback):
    def __init__(self, chief_dies):
        self.chief_dies, self.batches = chief_dies, 0

    def on_train_batch_end(self, trainer, module, outputs, batch, batch_idx):
        self.batches += 1
        if trainer.is_global_zero and self.batches in self.chief_dies:
            recipes.die_once(f"chief-{self.batches}")
        recipes.tick(types.SimpleNamespace(number=self.batches))


def train(name, out, *, is_stock=False, dropout=0.0, workers=1, faults=None, resume=None, **more):
    import paceline.lightning

    faults = dict(faults or {})
    strike = Faults(faults.pop("chief", ()))
    recipes._plan.update(faults)
    pl.seed_everything(0)
    module, data, arguments = globals()[name](dropout)
    writers = [loggers.CSVLogger(out, "csv"), loggers.TensorBoardLogger(out, "board")]
    if more.pop("mlflow", False):
        writers.append(loggers.MLFlowLogger(tracking_uri="sqlite:///mlflow.db"))
    arguments |= {"callbacks": [*arguments.get("callbacks", ()), strike], "logger": writers}
    kind = pl.Trainer if is_stock else paceline.lightning.Trainer
    trainer = kind(log_every_n_steps=1, **{"accelerator": "cpu"} | arguments | more)
    calls.meet(workers, out)
    if resume == "last":
        resume = max(Path(out).rglob("*.ckpt"), key=os.path.getmtime, default=None)
    trainer.fit(module, *data, ckpt_path=resume)
    if trainer.is_global_zero:
        torch.save(module.state_dict(), Path(out, "last.pt"))
    if name == "classifier":
        trainer.test(datamodule=data[0], ckpt_path="best")
    return trainer


def logs_of(folder):
    (run,) = Path(folder, "csv").iterdir()
    with open(run / "metrics.csv", newline="") as file:
        return [{k: float(v) for k, v in line.items() if v} for line in csv.DictReader(file)]
