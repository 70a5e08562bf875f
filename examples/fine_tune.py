"""Fine-tunes a language model from Hugging Face. It needs `pip install transformers`.

Alone:     python fine_tune.py
As a job:  paceline run --workers 2 -- python fine_tune.py
"""

import argparse
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import TensorDataset
from transformers import AutoModelForCausalLM, AutoTokenizer

import paceline

DATA = Path("/usr/share/games/fortunes/cookie")


def main() -> nn.Module:
    parser = argparse.ArgumentParser(description="Fine-tunes a causal language model.")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name or a folder")
    parser.add_argument("--data", type=Path, default=DATA, help="a text file")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--batch-size", type=int, default=8, help="over all workers")
    parser.add_argument("--tokens", type=int, default=64, help="in each sample")
    parser.add_argument("--save", type=Path, help="a folder for from_pretrained()")
    options = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(options.model)
    text = torch.tensor(tokenizer.encode(options.data.read_text("utf-8"), verbose=False))
    dataset = TensorDataset(text.unfold(0, options.tokens, options.tokens))
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    model.train()  # It comes with dropout off.
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, eps=1e-4)
    scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, total_iters=options.steps)

    job = paceline.distribute(model, optimizer, keep={"scheduler": scheduler})
    for step in job.steps(dataset, options.batch_size, steps=options.steps, shuffle=True):
        for (tokens,) in step:
            loss = model(input_ids=tokens, labels=tokens, use_cache=False).loss
            loss.backward()
            job.log(loss=loss)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        scheduler.step()

    if job.is_chief:
        prompt = tokenizer("A wise man once said", return_tensors="pt")
        written = model.eval().generate(**prompt, max_new_tokens=30, do_sample=True)
        print(f"After {job.step} steps it writes: {tokenizer.decode(written[0])}")
        if options.save:
            model.save_pretrained(options.save)
            tokenizer.save_pretrained(options.save)
    trained: nn.Module = model
    return trained


if __name__ == "__main__":
    main()
