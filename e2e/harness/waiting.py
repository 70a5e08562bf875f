"""Waiting for a condition, never for a time."""

import http.client
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

PATIENCE_SECONDS = 60.0


def wait_for(
    condition: Callable[[], T | None],
    what: str,
    *,
    timeout: float = PATIENCE_SECONDS,
    interval: float = 0.01,
) -> T:
    """Returns the first true value. A file or a server that is not there yet counts as false."""
    deadline = time.monotonic() + timeout
    while True:
        obstacle: Exception | None = None
        try:
            if value := condition():
                return value
        except (FileNotFoundError, ConnectionError, http.client.HTTPException) as error:
            obstacle = error
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:g} s for {what}") from obstacle
        time.sleep(interval)
