"""What both sides of the part `link` train, and on what."""

from dataclasses import dataclass

MODEL_MIB = 96
BACKWARD_SECONDS = 0.9  # Of each trainer in each step, however many micro-batches it has.
MEGABITS = 2000
SAMPLES_A_MICRO_BATCH = 4  # So few that the real arithmetic fits in the timed wait.
WARM_UP_STEPS = 2  # DDP makes its buckets again in the second.


@dataclass(frozen=True)
class Layout:
    workers: int = 2  # Each is a host.
    trainers: int = 1  # In each worker. To DDP they are ranks.
    micro_batches: int = 1  # Of each trainer.

    @property
    def ranks(self) -> int:
        return self.workers * self.trainers

    @property
    def wire_seconds(self) -> float:
        """The least that an all-reduce takes, in which each host sends and receives this much."""
        share = 2 * (self.workers - 1) / self.workers
        return share * 8 * (MODEL_MIB << 20) / (1e6 * MEGABITS)
