"""Has the pretend device queue its kernels on the stand-in's default stream, as a GPU would.

An operator returns at once, with tensors whose values come later. So a missing dependency between
two streams gives wrong numbers, and a wait of the host's lets the queue run empty.
"""

import atexit
import collections
import ctypes
import functools
import os
import threading
import time
import traceback
import weakref

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from e2e.gpu import places, pretend
from paceline._core import cuda

# Their results are needed now, or would take numbers from a generator that has moved on.
_AT_ONCE = {
    torch.Tag.data_dependent_output,
    torch.Tag.dynamic_output_shape,
    torch.Tag.nondeterministic_seeded,
}
_WITHOUT_VALUES = ("empty", "set_", "resize_", "_reshape_alias", "_unsafe_view")
_CYCLES_A_SECOND = 1.5e9

_kernels = collections.deque()
_launching = threading.RLock()


@ctypes.CFUNCTYPE(None)
def _run_next_kernel():
    try:
        with torch.no_grad():
            _kernels.popleft()()
    except BaseException:
        traceback.print_exc()
        os._exit(1)


class _Device:
    def __init__(self):
        self._library = places.stand_in()
        self._is_open = True
        atexit.register(self.close)

    def launch(self, kernel):
        with _launching:
            if self._is_open:
                _kernels.append(kernel)
                self._library.paceline_stand_in_launch(_run_next_kernel)
                return
        kernel()

    def close(self):
        """Once Python shuts down, no other thread can run a kernel."""
        self._is_open = False
        self._library.paceline_stand_in_synchronize()

    def record(self):
        event = threading.Event()
        self.launch(event.set)
        return event

    def execute(self, operator, arguments, keywords, blocks):
        if operator.is_view or operator.__name__.startswith(_WITHOUT_VALUES):
            return operator(*arguments, **keywords)
        if blocks or _AT_ONCE.intersection(operator.tags):
            self.record().wait()
            return operator(*arguments, **keywords)
        # A trial on copies, with whatever values they now have, shows what it is going to return.
        given = (arguments, keywords)
        copies = tree_map_only(torch.Tensor, torch.clone, given)
        trial = operator(*copies[0], **copies[1])
        originals = dict(zip(map(id, tree_leaves(copies)), tree_leaves(given), strict=True))

        def room_for(tried):
            if (original := originals.get(id(tried))) is None:
                return tried
            return original if original.shape == tried.shape else original.resize_(tried.shape)

        result = tree_map_only(torch.Tensor, room_for, trial)

        def kernel():
            computed = operator(*arguments, **keywords)
            for room, values in zip(tree_leaves(result), tree_leaves(computed), strict=True):
                if room is not values:
                    room.copy_(values)

        self.launch(kernel)
        return result


@functools.cache
def _install():
    device = _Device()
    pretend.execute = device.execute

    def hold(storage):
        """As with a caching allocator, memory is used again only in the order of the stream."""
        weakref.finalize(storage, device.launch, lambda host=storage.host: host).atexit = False

    pretend.on_new_memory = hold

    class Reading(cuda.Reading):
        def __init__(self, tensor):
            self._copy = pretend._to_host(tensor.detach().clone())
            self._event = device.record()

        def values(self):
            self._event.wait()
            return self._copy

    cuda.Reading = Reading
    return device


def keep_busy(place, seconds):
    """In a body: queues a kernel that takes about so long. From then on all others are queued."""
    if place == "cuda":
        torch.cuda._sleep(int(seconds * _CYCLES_A_SECOND))
    else:
        _install().launch(lambda: time.sleep(seconds))


def idle_seconds():
    """For how long the stand-in's queue has been empty, up to the last kernel's launch."""
    read = places.stand_in().paceline_stand_in_idle_nanoseconds
    read.restype = ctypes.c_uint64
    return read() / 1e9
