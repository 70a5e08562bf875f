"""Scripts for Hugging Face's Trainer, with small models of real architectures.

Each returns its Trainer's class and arguments, for the stock class or for Paceline's.
"""

import json
import os
import types
from pathlib import Path

import torch
import torch.nn.functional as F
import transformers
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import IterableDataset

from e2e.python import calls
from e2e.python.programs import recipes

VOCABULARY = 32


def sentences(count, seed):
    generator = torch.Generator().manual_seed(seed)
    lengths = torch.randint(3, 12, [count], generator=generator)
    starts = torch.randint(1, 8, [count], generator=generator)
    return [
        {"input_ids": (start + torch.arange(length) * (1 + start % 2)), "label": int(start % 3)}
        for start, length in zip(starts, lengths, strict=True)
    ]


def padded(samples):
    tokens = pad_sequence([each["input_ids"] for each in samples], batch_first=True)
    return {"input_ids": tokens, "attention_mask": (tokens > 0).long()}


def for_language(samples):
    batch = padded(samples)
    return batch | {"labels": batch["input_ids"].masked_fill(batch["input_ids"] == 0, -100)}


def for_classes(samples):
    return padded(samples) | {"labels": torch.tensor([each["label"] for each in samples])}


def llama(dropout):
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2}
    config = transformers.LlamaConfig(
        vocab_size=VOCABULARY, num_attention_heads=2, attention_dropout=dropout, **sizes
    )
    return transformers.LlamaForCausalLM(config)


def causal(kinds, dropout):
    """Padded, so that batches have unequal numbers of tokens. An epoch's last group is short."""
    arguments = {"gradient_accumulation_steps": 2, "warmup_steps": 3, "num_train_epochs": 3}
    arguments |= {"lr_scheduler_type": "cosine", "include_num_input_tokens_seen": "non_padding"}
    return kinds.Trainer, arguments, {"model": llama(dropout), "data_collator": for_language}


def classifier(kinds, dropout):
    """Class weights in its own loss, metrics, early stopping, and the best weights at the end."""

    class Weighted(kinds.Trainer):
        def compute_loss(self, model, inputs, return_outputs=False, **_):
            outputs = model(inputs["input_ids"], inputs["attention_mask"])
            weights = outputs.logits.new_tensor([1.0, 1, 5])
            loss = F.cross_entropy(outputs.logits, inputs["labels"], weights)
            return (loss, outputs) if return_outputs else loss

    def metrics(results):
        accuracy = (results.predictions == results.label_ids).mean()
        return {"accuracy": accuracy, "steps": -abs(trainers[0].state.global_step - 16)}

    config = transformers.BertConfig(
        vocab_size=VOCABULARY,
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=32,
        hidden_dropout_prob=dropout,
        attention_probs_dropout_prob=dropout,
        num_labels=3,
    )
    arguments = {"num_train_epochs": 9, "eval_strategy": "steps", "eval_steps": 4, "save_steps": 4}
    arguments |= {"load_best_model_at_end": True, "metric_for_best_model": "steps"}
    parts = {
        "model": transformers.BertForSequenceClassification(config),
        "data_collator": for_classes,
        "compute_metrics": metrics,
        "preprocess_logits_for_metrics": lambda logits, _: logits.argmax(1),
        "callbacks": [transformers.EarlyStoppingCallback(3)],
    }
    return Weighted, arguments, parts


def summed(kinds, dropout):
    class Summing(kinds.Trainer):
        def compute_loss(self, model, inputs, return_outputs=False, **_):
            outputs = model(inputs["input_ids"], inputs["attention_mask"])
            loss = F.cross_entropy(outputs.logits, inputs["labels"], reduction="sum")
            return (loss, outputs) if return_outputs else loss

    parts = {name: classifier(kinds, dropout)[2][name] for name in ("model", "data_collator")}
    return Summing, {"optim": "sgd", "max_grad_norm": 0, "max_steps": 8}, parts


def lora(kinds, dropout):
    """With gradient checkpointing, and more batches in a step than it has micro-batches."""
    import peft

    config = peft.LoraConfig(r=2, target_modules=["q_proj", "v_proj"], lora_dropout=dropout)
    model = peft.get_peft_model(llama(0), config)
    arguments = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 5}
    arguments |= {"max_steps": 24, "gradient_checkpointing": True, "eval_strategy": "epoch"}
    arguments |= {"gradient_checkpointing_kwargs": {"use_reentrant": False}}
    return kinds.Trainer, arguments, {"model": model, "data_collator": for_language}


def translator(kinds, dropout):
    """It evaluates by generating."""
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2}
    config = transformers.T5Config(
        vocab_size=VOCABULARY, dropout_rate=dropout, decoder_start_token_id=0, **sizes
    )
    model = transformers.T5ForConditionalGeneration(config)
    arguments = {"predict_with_generate": True, "generation_max_length": 6, "max_steps": 24}
    parts = {
        "model": model,
        "data_collator": for_language,
        "compute_metrics": lambda results: {"tokens": int(results.predictions.sum())},
    }
    return kinds.Seq2SeqTrainer, arguments | {"eval_strategy": "epoch"}, parts


class Stream(IterableDataset):
    def __iter__(self):
        return iter(sentences(60, 0))


def streamed(kinds, dropout):
    kind, arguments, parts = causal(kinds, dropout)
    return kind, arguments | {"max_steps": 24}, parts | {"train_dataset": Stream()}


class Diary(transformers.TrainerCallback):
    """A script's own reporter. It also counts, and is where faults strike."""

    def __init__(self, path, chief_dies):
        self.path, self.chief_dies, self.file, self.steps = path, chief_dies, None, 0

    def on_train_begin(self, args, state, control, **_):
        if state.is_world_process_zero:
            self.file = open(self.path, "a", buffering=1)  # noqa: SIM115

    def on_step_end(self, args, state, control, **_):
        self.steps += 1
        assert self.steps == state.global_step
        if state.is_world_process_zero and state.global_step in self.chief_dies:
            recipes.die_once(f"chief-{state.global_step}")
        recipes.tick(types.SimpleNamespace(number=state.global_step))

    def on_log(self, args, state, control, logs, **_):
        if state.is_world_process_zero:
            print(json.dumps(logs | {"step": state.global_step}), file=self.file)


trainers = []


def train(name, out, *, is_stock=False, dropout=0.0, workers=1, faults=None, resume=None, **more):
    import paceline.transformers

    faults = dict(faults or {})
    diary = Diary(Path(out, "diary"), faults.pop("chief", ()))
    recipes._plan.update(faults)
    os.makedirs(out, exist_ok=True)
    torch.manual_seed(0)
    kinds = transformers if is_stock else paceline.transformers
    kind, arguments, parts = globals()[name](kinds, dropout)
    usual = {"per_device_train_batch_size": 6, "per_device_eval_batch_size": 4, "logging_steps": 1}
    usual |= {"learning_rate": 0.01, "adam_epsilon": 1e-4, "max_grad_norm": 0.5, "save_steps": 8}
    usual |= {"save_total_limit": 2, "report_to": [], "remove_unused_columns": False}
    of_args = transformers.Seq2SeqTrainingArguments
    args = of_args(str(out), **{"use_cpu": True} | usual | arguments | more)
    parts = {"train_dataset": sentences(87, 0), "eval_dataset": sentences(21, 1)} | parts
    callbacks = [*parts.pop("callbacks", ()), diary]
    trainers[:] = [trainer := kind(args=args, callbacks=callbacks, **parts)]
    calls.meet(workers, Path(out).name)
    if resume == "last":
        resume = transformers.trainer_utils.get_last_checkpoint(out)
    if isinstance(resume, str) and resume.endswith("checkpoint-16"):
        diary.steps = 16
    trainer.train(resume_from_checkpoint=resume)
    trainer.evaluate()
    trainer.save_model(Path(out, "final"))
    return trainer


def logs_of(folder):
    """Without the timings, and the count of operations, which includes those on padding."""
    lines = map(json.loads, Path(folder, "diary").read_text().splitlines())
    timings = ("runtime", "second", "_time", "total_flos")
    return [{k: v for k, v in line.items() if not k.endswith(timings)} for line in lines]
