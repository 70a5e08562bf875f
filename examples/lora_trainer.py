"""LoRA with Hugging Face's Trainer. It needs `pip install transformers accelerate peft`.

Alone:     python lora_trainer.py
As a job:  paceline run --workers 2 -- python lora_trainer.py
"""

import argparse
from pathlib import Path

from peft import LoraConfig, get_peft_model
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    DataCollatorForLanguageModeling,
    TrainingArguments,
    set_seed,
)

from paceline.transformers import Trainer  # The one line that differs from a script for one device.

DATA = Path("/usr/share/games/fortunes/cookie")


def main() -> None:
    parser = argparse.ArgumentParser(description="Fine-tunes a causal language model with LoRA.")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name or a folder")
    parser.add_argument("--data", type=Path, default=DATA, help="texts between lines of %%")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--batch-size", type=int, default=8, help="over all workers")
    parser.add_argument("--save", default="lora", help="a folder for checkpoints and the adapter")
    options = parser.parse_args()

    set_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    tokenizer.pad_token = tokenizer.eos_token
    texts = [text for text in options.data.read_text("utf-8").split("\n%\n") if text.strip()]
    samples = [tokenizer(text, truncation=True, max_length=64) for text in texts]
    held_out = len(samples) // 20 + 1
    adapter = LoraConfig(r=8, lora_dropout=0.05, fan_in_fan_out=True, task_type="CAUSAL_LM")

    trainer = Trainer(
        model=get_peft_model(AutoModelForCausalLM.from_pretrained(options.model), adapter),
        args=TrainingArguments(
            options.save,
            max_steps=options.steps,
            per_device_train_batch_size=options.batch_size,
            learning_rate=1e-3,
            logging_steps=10,
            eval_on_start=True,
            eval_strategy="steps",
            eval_steps=50,
            save_steps=50,
            save_total_limit=2,
            load_best_model_at_end=True,
        ),
        train_dataset=samples[held_out:],
        eval_dataset=samples[:held_out],
        data_collator=DataCollatorForLanguageModeling(tokenizer, mlm=False),
    )
    trainer.train()
    trainer.evaluate()
    trainer.save_model()
    trainer.save_state()


if __name__ == "__main__":
    main()
