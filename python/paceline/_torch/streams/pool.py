"""Has each block read by one trainer, which sends it to the others.

Any trainer could read any block, so nothing here decides a sample. Trainers that disagree about who
is to read one only read it twice, or wait a little.

On each window's topic, a trainer says which of its blocks it will read, and then sends them. A
shard stays with the trainer that has it open. New shards go to the least busy of those who spoke on
the window before. One that falls silent has its blocks dealt to the rest.
"""

import collections
import dataclasses
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

from paceline._core import packing
from paceline._core.trainer import Trainer
from paceline._torch.streams.blocks import Block, BlockKey
from paceline._torch.streams.readers import Readers

_SECONDS_TO_MEET = 0.2  # Before a stream's first window, to learn who else is there.
_SECONDS_OF_SILENCE = 2.0
_SECONDS_BETWEEN_CLAIMS = _SECONDS_OF_SILENCE / 4
_SECONDS_BETWEEN_POLLS = 0.001
_BYTES_A_MESSAGE = 4 << 20
_UNFIT_TO_SEND = (
    "every trainer reads every shard, since the stream's samples cannot be sent between them. Have "
    "it give tensors, arrays, numbers, bytes and strings, or dicts, lists and dataclasses of those"
)


class _Claim(NamedTuple):
    sender: int
    shards: list[int]


class _Part(NamedTuple):
    """Of a packed block. None of 0 parts says that the stream's samples cannot be sent."""

    sender: int
    shard: int
    number: int
    parts: int
    data: bytes


@dataclasses.dataclass
class _Window:
    keys: dict[int, BlockKey]  # These three are by shard.
    owners: dict[int, int] = dataclasses.field(default_factory=dict)
    blocks: dict[int, Block] = dataclasses.field(default_factory=dict)
    present: set[int] = dataclasses.field(default_factory=set)

    def missing(self) -> list[int]:
        return [shard for shard in self.keys if shard not in self.blocks]


class Pool:
    def __init__(self, trainer: Trainer | None, readers: Readers) -> None:
        """Without a `trainer`, or once samples have proved unfit to send, it reads everything."""
        self._trainer, self._readers = trainer, readers
        self._me: int = trainer.job.trainer if trainer else 0
        self._windows: dict[int, _Window] = {}  # By topic, the oldest first.
        self._reading: dict[tuple[int, int], Future[Block]] = {}  # By topic and shard.
        self._parts: dict[tuple[int, int, int], dict[int, bytes]] = {}  # And by sender.
        self._heard: dict[int, float] = {}  # By trainer: when it last spoke.
        self._claimed = 0.0

    def request(self, topic: int, keys: Sequence[BlockKey]) -> None:
        """Deals a window's blocks, and begins to read this trainer's."""
        if topic in self._windows:
            return
        before = next(reversed(self._windows.values()), None)
        window = self._windows[topic] = _Window({key.shard: key for key in keys})
        self._receive(topic)
        if before is None:
            self._meet(topic)
        present = before.present if before else window.present
        for shard, owner in before.owners.items() if before else ():
            if shard in window.keys and window.keys[shard].number > 0 and owner in present:
                window.owners.setdefault(shard, owner)
            if window.owners.get(shard) != self._me:
                self._readers.close(shard)
        self._deal(window, present)
        self._claim(topic)
        self._work(topic)

    def collect(self, topic: int) -> list[Block]:
        """The blocks of a window that has been requested."""
        window, since = self._windows[topic], time.monotonic()
        self._work(topic)
        while missing := window.missing():
            awaited = {window.owners[shard] for shard in missing} - {self._me}
            limit = time.monotonic() - _SECONDS_OF_SILENCE
            silent = {each for each in awaited if max(self._heard.get(each, 0), since) < limit}
            if silent:
                window.present -= silent
                for shard in missing:
                    if window.owners[shard] in silent:
                        del window.owners[shard]
                self._deal(window, window.present)
                since = time.monotonic()
            time.sleep(_SECONDS_BETWEEN_POLLS)
            self._work(topic)
        return [window.blocks[shard] for shard in window.keys]

    def poll(self) -> None:
        """Call at each step, since the worker keeps only the last few topics."""
        for topic, window in self._windows.items():
            if window.missing():
                self._work(topic)

    def keep_from(self, topic: int | None) -> None:
        """Forgets the windows before that one. The newest stays, for who was present."""
        for each in list(self._windows)[:-1]:
            if each == topic:
                return
            del self._windows[each]
            self._parts = {key: parts for key, parts in self._parts.items() if key[0] != each}

    def state(self) -> dict[int, _Window]:
        """With it, a trainer that joins or resumes has no shard to read for the next steps."""
        for topic in self._windows:
            self._receive(topic)
        return {
            topic: dataclasses.replace(
                window, blocks={s: block for s, block in window.blocks.items() if block.is_packed}
            )
            for topic, window in self._windows.items()
        }

    def load(self, state: dict[int, _Window]) -> None:
        self._windows = state
        if state:
            self._claim(next(reversed(state)))

    def _meet(self, topic: int) -> None:
        if self._trainer:
            self._claim(topic)
            time.sleep(_SECONDS_TO_MEET)
            self._receive(topic)

    def _deal(self, window: _Window, present: Iterable[int]) -> None:
        trainers = sorted({*present, self._me})
        load = collections.Counter(window.owners.values())
        for shard in window.keys:
            if shard not in window.owners:
                window.owners[shard] = owner = min(trainers, key=load.__getitem__)
                load[owner] += 1

    def _work(self, topic: int) -> None:
        """Reads what is this trainer's and still missing, and sends what has been read."""
        window = self._windows[topic]
        self._receive(topic)
        for shard, key in window.keys.items():
            is_mine = window.owners[shard] == self._me or not self._trainer
            if is_mine and shard not in window.blocks and (topic, shard) not in self._reading:
                window.owners[shard] = self._me
                self._reading[topic, shard] = self._readers.start(key, lambda: self._remind(topic))
            if (reading := self._reading.get((topic, shard))) and reading.done():
                del self._reading[topic, shard]
                self._send(topic, shard, window.blocks.setdefault(shard, reading.result()))
            elif reading:
                self._remind(topic)

    def _remind(self, topic: int) -> None:
        if time.monotonic() > self._claimed + _SECONDS_BETWEEN_CLAIMS:
            self._claim(topic)

    def _claim(self, topic: int) -> None:
        window, self._claimed = self._windows[topic], time.monotonic()
        window.present.add(self._me)
        mine = [shard for shard, owner in window.owners.items() if owner == self._me]
        self._receive(topic, _Claim(self._me, mine))

    def _send(self, topic: int, shard: int, block: Block) -> None:
        if self._trainer and not block.is_packed:
            self._trainer.warn(_UNFIT_TO_SEND)
            self._receive(topic, _Part(self._me, shard, 0, 0, b""))
            self._trainer = None
        if not self._trainer:
            return
        data = packing.pack(block, is_trusting=False)
        starts = range(0, len(data), _BYTES_A_MESSAGE)
        for number, start in enumerate(starts):
            part = data[start : start + _BYTES_A_MESSAGE]
            self._receive(topic, _Part(self._me, shard, number, len(starts), part))

    def _receive(self, topic: int, own: _Claim | _Part | None = None) -> None:
        """Sends a message of its `own` first."""
        data = packing.pack(own, is_trusting=False) if own else b""
        while self._trainer and (found := self._trainer.share(topic, data)):
            data = b""
            for each in found:
                message: Any = packing.unpack(each, "cpu", is_trusting=False)
                if message.sender != self._me:
                    self._on_message(topic, message)

    def _on_message(self, topic: int, message: _Claim | _Part) -> None:
        window, sender = self._windows[topic], message.sender
        window.present.add(sender)
        self._heard[sender] = time.monotonic()
        if isinstance(message, _Claim):
            # Of two that claim one shard, each leaves it to the first.
            for shard in message.shards:
                window.owners[shard] = min(window.owners.get(shard, sender), sender)
        elif message.parts == 0:
            self._trainer = None
        elif message.shard not in window.blocks:
            parts = self._parts.setdefault((topic, message.shard, sender), {})
            parts[message.number] = message.data
            if len(parts) == message.parts:
                data = b"".join(parts.pop(number) for number in range(message.parts))
                window.blocks[message.shard] = packing.unpack(data, "cpu", is_trusting=False)
                window.owners[message.shard] = sender
