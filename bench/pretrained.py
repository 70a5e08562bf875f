"""Fine-tunes a language model of Hugging Face's on this project's manual: with LoRA, or whole."""

import argparse
import json
import os

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file
from torch import nn
from torch.utils.data import TensorDataset
from transformers import AutoModelForCausalLM, AutoTokenizer

import paceline
from e2e.harness.program import ROOT

MODELS = {"lora": "distilbert/distilgpt2", "whole": "HuggingFaceTB/SmolLM2-135M"}
BATCH_SIZE, TOKENS = 3, 32


def make_model(kind: str) -> nn.Module:
    torch.manual_seed(0)
    dtype = torch.bfloat16 if kind == "whole" else torch.float32
    model: nn.Module = AutoModelForCausalLM.from_pretrained(MODELS[kind], dtype=dtype)
    if kind == "lora":
        model = get_peft_model(model, LoraConfig(r=4, fan_in_fan_out=True, task_type="CAUSAL_LM"))
    return model


def make_tokens(kind: str) -> torch.Tensor:
    text = (ROOT / "docs/architecture.md").read_text()
    tokens = torch.tensor(AutoTokenizer.from_pretrained(MODELS[kind])(text)["input_ids"])
    size = BATCH_SIZE * TOKENS
    return tokens[: len(tokens) // size * size].view(-1, TOKENS)


def make_optimizer(kind: str, parameters: list[torch.Tensor]) -> torch.optim.Optimizer:
    if kind == "whole":  # With Adam's two arrays, three workers on one machine take over 12 GiB.
        return torch.optim.Adagrad(parameters, lr=5e-5)
    return torch.optim.AdamW(parameters, lr=2e-5)


def train(kind: str, steps: int) -> None:
    model, data = make_model(kind), TensorDataset(make_tokens(kind))
    optimizer = make_optimizer(kind, list(model.parameters()))
    job = paceline.distribute(model, optimizer)
    for step in job.steps(data, BATCH_SIZE, steps=steps):
        for (tokens,) in step:
            (loss := model(tokens, labels=tokens).loss).backward()
            job.log(loss=loss)
        optimizer.step()
        optimizer.zero_grad()
    if kind == "lora" and job.is_chief:
        model.save_pretrained(os.environ["ADAPTER"])  # type: ignore[operator]


def plain_losses(steps: int) -> list[float]:
    model, batches = make_model("whole"), make_tokens("whole").split(BATCH_SIZE)
    masters = {parameter: parameter.detach().float() for parameter in model.parameters()}
    optimizer, losses = make_optimizer("whole", list(masters.values())), []
    for step in range(steps):
        tokens = batches[step % len(batches)]
        (loss := model(tokens, labels=tokens).loss).backward()
        losses.append(loss.item())
        for parameter, master in masters.items():
            assert parameter.grad is not None
            master.grad, parameter.grad = parameter.grad.float(), None
        optimizer.step()
        for parameter, master in masters.items():
            parameter.data.copy_(master)
    return losses


def adapter_matches(exported: str) -> bool:
    """Whether the base model with the saved adapter is the job's model, in every key."""
    base = AutoModelForCausalLM.from_pretrained(MODELS["lora"])
    loaded = PeftModel.from_pretrained(base, os.environ["ADAPTER"]).state_dict()
    jobs = load_file(exported)
    has_learned = all(value.any() for key, value in loaded.items() if "lora_B" in key)
    return has_learned and all(torch.equal(jobs[key], value) for key, value in loaded.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=[*MODELS, "plain", "adapter"])
    parser.add_argument("--steps", type=int)
    parser.add_argument("--exported", help="the job's model, to compare the adapter with")
    options = parser.parse_args()
    if options.task == "plain":
        print(json.dumps(plain_losses(options.steps)))
    elif options.task == "adapter":
        print(json.dumps(adapter_matches(options.exported)))
    else:
        train(options.task, options.steps)


if __name__ == "__main__":
    main()
