"""A job's output directory, which may be read while the job writes it."""

import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path

from e2e.harness.process import Json

_TAIL_BYTES = 1 << 14


@dataclass(frozen=True)
class Output:
    path: Path

    @property
    def model(self) -> Path:
        return self.path / "model.safetensors"

    def result(self) -> Json:
        result: Json = json.loads((self.path / "result.json").read_text())
        return result

    def ledger(self) -> list[Json]:
        whole_lines = (self.path / "steps.jsonl").read_text().split("\n")[:-1]
        return [json.loads(line) for line in whole_lines]

    def events(self, kind: str) -> list[Json]:
        whole_lines = (self.path / "events.jsonl").read_text().split("\n")[:-1]
        return [event for event in map(json.loads, whole_lines) if event["kind"] == kind]

    def files(self) -> dict[Path, bytes]:
        files = (path for path in self.path.rglob("*") if path.is_file())
        return {path.relative_to(self.path): path.read_bytes() for path in files}

    def step(self) -> int:
        """The ledger's last step, at a cost that does not grow with it."""
        try:
            with (self.path / "steps.jsonl").open("rb") as ledger:
                start, tail = ledger.seek(0, os.SEEK_END), b""
                while start > 0 and tail.count(b"\n") < 2:
                    start = ledger.seek(max(0, start - _TAIL_BYTES - len(tail)))
                    tail = ledger.read()
        except FileNotFoundError:
            return 0
        whole_lines = tail.split(b"\n")[:-1]
        return int(json.loads(whole_lines[-1])["step"]) if whole_lines else 0

    def trainers(self, since: float = 0) -> set[int]:
        """Those whose work has counted in a step committed after that Unix time."""
        lines = [line for line in self.ledger() if line["time"] > since]
        return {piece["trainer"] for line in lines for piece in line["contributions"]}

    def checkpoints(self) -> list[int]:
        names = (path.name for path in self.path.glob("checkpoints/step-*[0-9]"))
        return sorted(int(name.removeprefix("step-")) for name in names)

    def checkpoint(self, step: int) -> Path:
        return self.path / f"checkpoints/step-{step:09}"

    def check_ledger(self, steps: int) -> None:
        """Each step is there once, and each of its micro-batches once, at that step's weights.

        If pushes count as they come, each batch is there once, in any order.
        """
        ledger = self.ledger()
        assert [line["step"] for line in ledger] == list(range(1, steps + 1))
        if ledger and any("batch" in piece for piece in ledger[0]["contributions"]):
            batches = [piece["batch"] for line in ledger for piece in line["contributions"]]
            assert sorted(batches) == list(range(1, steps + 1))
            return
        for line in ledger:
            pieces = line["contributions"]
            assert sorted(piece["microBatch"] for piece in pieces) == list(range(len(pieces))), line
            assert {piece["weightsStep"] for piece in pieces} == {line["step"] - 1}, line

    def check_success(self) -> str:
        """Returns the model's digest."""
        result = self.result()
        assert result["state"] == "Succeeded", result
        with self.model.open("rb") as model:
            digest = hashlib.file_digest(model, "sha256").hexdigest()
        assert result["weightsDigest"] == digest
        self.check_ledger(result["step"])
        return digest
