"""Where a test's models live."""

import ctypes
import os
from dataclasses import dataclass

import pytest
import torch

from e2e.gpu import pretend
from e2e.harness.program import LIBRARY

STAND_IN = LIBRARY.with_name("libpaceline_stand_in.so")
# A worker that is told of a device library hands out no GPUs, so every trainer takes the first.
# NCCL lets ranks share it if it takes them for different hosts, and then joins them by sockets.
_SHARING_A_GPU = {
    "PACELINE_DEVICE_LIBRARY": LIBRARY.with_name("libpaceline_cuda.so"),
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_IB_DISABLE": 1,
    "NCCL_HOSTID": "shared",
}


@dataclass(frozen=True)
class Place:
    name: str  # For `settle`.

    @property
    def is_real(self):
        return self.name == "cuda"

    def reference(self):
        """The device on which plain PyTorch has the same kernels, in the test's own process."""
        if not self.is_real:
            return torch.device("cpu")
        torch.use_deterministic_algorithms(True)
        return settle("cuda")

    def wrapper(self, ranks=1, **variables):
        """For the launcher's command, in a job with so many trainers that each want a GPU."""
        if not self.is_real:
            own = {"PACELINE_DEVICE_LIBRARY": STAND_IN, "PACELINE_STAND_IN_DELAYS": 1}
        else:
            own = _SHARING_A_GPU if ranks > torch.cuda.device_count() else {}
        return ["env", *(f"{name}={value}" for name, value in (own | variables).items())]

    def require(self):
        if self.is_real and not torch.cuda.device_count():
            give_up = pytest.fail if os.environ.get("PACELINE_REQUIRE_GPU") == "1" else pytest.skip
            give_up("NOT TESTED ON A GPU: PyTorch sees none")


def stand_in():
    """In a trainer: what its device library offers to tests."""
    return ctypes.CDLL(STAND_IN)


def synchronize(name):
    """In a trainer: waits for all of its device's work, and so for its peers in an all-reduce."""
    if name == "cuda":
        torch.cuda.synchronize()
    else:
        stand_in().paceline_stand_in_synchronize()


def settle(name):
    """In a program: returns its device, on which results have float32's precision."""
    if name != "cuda":
        return pretend.install() if pretend.IS_POSSIBLE else torch.device("cpu")
    if os.environ.get("NCCL_HOSTID") == _SHARING_A_GPU["NCCL_HOSTID"]:
        os.environ["NCCL_HOSTID"] = str(os.getpid())
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.backends.cudnn.allow_tf32 = False
    return torch.device("cuda", 0)
