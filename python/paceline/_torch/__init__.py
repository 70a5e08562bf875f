"""The PyTorch front end."""

import torch

from paceline._core.errors import UsageError

# A job's image brings its own PyTorch, which no installer has compared with what we need.
if [int(number) for number in torch.__version__.split(".")[:2]] < [2, 6]:
    raise UsageError(f"Paceline needs PyTorch 2.6 or later, and this is {torch.__version__}")
