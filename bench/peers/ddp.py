"""Times PyTorch's own steps of each workload, and prints {name: mean milliseconds}.

One start serves them all, since importing PyTorch takes longer than the steps do.
"""

import contextlib
import sys
import tempfile
import time
from dataclasses import dataclass

from bench.peers.processes import python_module

RANKS = 2
TIMEOUT_SECONDS = 300


@dataclass(frozen=True)
class Workload:
    name: str
    module: str  # Paceline's program.
    workers: int
    batch_size: int
    warm_up_steps: int
    steps: int


CNN = Workload("CNN", "examples.cnn", RANKS, 128, 20, 150)
LANGUAGE_MODEL = Workload("Language model", "examples.language_model", RANKS, 64, 20, 150)
TINY = Workload("Tiny model", "bench.peers.tiny", 1, 32, 100, 1000)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        ranks = [
            stack.enter_context(
                python_module(
                    "bench.peers.ddp_rank", str(rank), f"{folder}/store", PYTHONPATH="python"
                )
            )
            for rank in range(RANKS)
        ]
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while (statuses := [rank.poll() for rank in ranks]) != [0] * RANKS:
            if any(statuses):
                sys.exit(f"a rank failed; their exit statuses are {statuses}")
            if time.monotonic() > deadline:
                sys.exit(f"the ranks took more than {TIMEOUT_SECONDS} s")
            time.sleep(0.1)


if __name__ == "__main__":
    main()
