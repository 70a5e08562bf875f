"""Work that trainers share out, with no leader and no waiting.

Any trainer can do any part and gets the same result. So each begins at a place of its own, tells
the others what it finishes, and goes on until it has every part. If a trainer dies or a message is
lost, the rest only do more.
"""

import itertools
from collections.abc import Callable

from paceline._core.trainer import Trainer

_GOLDEN_RATIO = (5**0.5 - 1) / 2  # Its multiples lie far apart, however many trainers there are.
_INDEX_BYTES = 8
_MOST_SHARED_BYTES = (16 << 20) - _INDEX_BYTES


def share_out(
    trainer: Trainer, topic: int, count: int, compute: Callable[[int], bytes]
) -> list[bytes]:
    """The results of parts 0 to `count` - 1. `topic` is what all trainers call this work."""
    results: dict[int, bytes] = {}

    def exchange(own: bytes) -> None:
        while found := trainer.share(topic, own):
            own = b""
            for each in found:
                results.setdefault(int.from_bytes(each[:_INDEX_BYTES]), each[_INDEX_BYTES:])

    exchange(b"")
    index = int(trainer.job.trainer * _GOLDEN_RATIO % 1 * count)
    while len(results) < count:
        if index in results or index == count:
            index = _middle_of_longest_gap(sorted(results), count)
        result = results[index] = compute(index)
        exchange(
            index.to_bytes(_INDEX_BYTES) + result if len(result) <= _MOST_SHARED_BYTES else b""
        )
        index += 1
    return [results[index] for index in range(count)]


def _middle_of_longest_gap(done: list[int], count: int) -> int:
    before, after = max(itertools.pairwise([-1, *done, count]), key=lambda gap: gap[1] - gap[0])
    return (before + after + 1) // 2
