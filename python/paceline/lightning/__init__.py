"""Lightning's Trainer, as a job. Only the import changes:

from paceline.lightning import Trainer
"""

from paceline.lightning._trainer import Trainer

__all__ = ["Trainer"]
