"""A step of `job.steps`, as the script sees it."""

from collections.abc import Callable, Iterator
from typing import Any

from paceline._core.errors import UsageError
from paceline._torch.tally import Tally


class Step:
    """One step of `job.steps`. Each `for` over it is a pass over the step's batch.

    A pass yields the micro-batches that this trainer is to compute: none, one or several. When it
    ends, every trainer's `.grad` has the mean over all of them.
    """

    def __init__(
        self, number: int, epoch: int, run_pass: Callable[["Step"], Iterator[Any]]
    ) -> None:
        self._number, self._epoch, self._run_pass = number, epoch, run_pass
        self._passes = 0
        self._logged: dict[str, float] = {}
        self._collected: dict[str, Any] = {}

    @property
    def number(self) -> int:
        """From 1, through all loops."""
        return self._number

    @property
    def epoch(self) -> int:
        """From 0, through all loops."""
        return self._epoch

    @property
    def logged(self) -> dict[str, float]:
        """The weighted mean of each number that the inner loop has given to `job.log`."""
        self._check_pass_is_over("logged")
        return self._logged

    @property
    def collected(self) -> dict[str, Any]:
        """What the inner loop has given to `job.collect`, joined in the order of the samples."""
        self._check_pass_is_over("collected")
        return self._collected

    def __iter__(self) -> Iterator[Any]:
        return self._run_pass(self)

    def __repr__(self) -> str:
        return f"Step(number={self._number}, epoch={self._epoch})"

    def _add(self, tally: Tally) -> None:
        """A later pass's names replace those of an earlier one."""
        self._passes += 1
        self._logged |= tally.means()
        self._collected |= tally.joined()

    def _check_pass_is_over(self, name: str) -> None:
        if self._passes == 0:
            raise UsageError(f"step.{name} is known only after the inner loop, `for ... in step`")
