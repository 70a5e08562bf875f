"""Hugging Face's Trainer, as a job. Only the import changes:

from paceline.transformers import Trainer
"""

from paceline.transformers._trainer import Seq2SeqTrainer, Trainer

__all__ = ["Seq2SeqTrainer", "Trainer"]
