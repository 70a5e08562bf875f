"""Measures Paceline beside its peers, in one run, and prints each figure with its target."""

import argparse
import dataclasses
import sys
from collections.abc import Callable, Iterator

from bench import (
    bf16,
    checks,
    copies,
    dense,
    encryption,
    endurance,
    fine_tuning,
    growth,
    kubernetes,
    libraries,
    link,
    memory,
    metrics,
    modes,
    plan,
    pytorch,
    report,
    scale,
    servers,
    storage,
    strategies,
    streams,
    tables,
    workers,
)
from bench.measure import COMPUTE_MS, QUICK, Effort

PARTS: dict[str, Callable[[Effort], Iterator[report.Figure]]] = {
    "dense": dense.measure,
    "copied": pytorch.copied,
    "sparse": pytorch.sparse,
    "tiny": pytorch.tiny,
    "pytorch": pytorch.programs,
    "loops": pytorch.loops,
    "libraries": libraries.measure,
    "link": link.measure,
    "streams": streams.measure,
    "bf16": bf16.measure,
    "encryption": encryption.measure,
    "scale": scale.measure,
    "endurance": endurance.measure,
    "growth": growth.measure,
    "metrics": metrics.measure,
    "checks": checks.measure,
    "partitions": tables.partitions,
    "size": tables.size,
    "hybrid": strategies.hybrid,
    "aggregation": strategies.aggregation,
    "uneven": modes.uneven,
    "flood": modes.flood,
    "traffic": modes.traffic,
    "accuracy": modes.accuracy,
    "death": workers.death,
    "kills": workers.kills,
    "slow": workers.slow,
    "frozen": workers.frozen,
    "checkpoint": servers.checkpoint,
    "recovery": servers.recovery,
    "storage": storage.measure,
    "plan": plan.measure,
    "accumulation": memory.small,
    "sharding": memory.large,
    "sharded-step": memory.step,
    "thousand": memory.many_workers,
    "copies": copies.measure,
    "lora": fine_tuning.lora,
    "bfloat16": fine_tuning.bfloat16,
    "pods": kubernetes.pods,
    "fleet": kubernetes.fleet,
}

NOTES = f"""\
Figures are medians, with the least and the greatest round in brackets. Times come from the ledger.
A speed is against the best peer of this run, and its target is for the better strategy.
The CNN, the language model and the classifier are real PyTorch, and their rounds are means.
Elsewhere compute is a timed wait: none beside a peer's step, {workers.SHORT_COMPUTE_MS} ms \
where stated, and otherwise {COMPUTE_MS} ms.
Over a limited link, the backward pass is autograd's, and a timed wait fills up each layer's.
A sample is lost if it was drawn and never counted in a committed step, or counted twice.
After a worker's death, survivors compute its micro-batch again, and the delay includes that.
The limits on a death's delay and a frozen worker's stall apply to the worst round."""


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; default: all")
    parser.add_argument("--quick", action="store_true", help="only to see that the parts work")
    parser.add_argument("--rounds", type=int, help=f"default: {Effort.rounds}")
    for peer in ("tensorflow", "torchft"):
        parser.add_argument(
            f"--no-{peer}", action="store_true", help="leave out that peer, and its installation"
        )
    options = parser.parse_args()
    if unknown := [part for part in options.parts if part not in PARTS]:
        parser.error(f"no part is called {unknown[0]}; choose from {', '.join(PARTS)}")
    if options.rounds is not None and options.rounds < 1:
        parser.error("--rounds must be at least 1")

    effort = QUICK if options.quick else Effort()
    effort = dataclasses.replace(
        effort,
        rounds=options.rounds or effort.rounds,
        tensorflow=not options.no_tensorflow,
        torchft=not options.no_torchft,
    )
    folder = report.FOLDER / "quick" if options.quick else report.FOLDER
    hardware = report.hardware()
    figures: list[report.Figure] = []
    try:
        for part in options.parts or PARTS:
            print(f"Measuring {part}", file=sys.stderr)
            first = len(figures)
            figures += PARTS[part](effort)
            report.store(figures[first:], hardware, folder / f"{part}.json")
    finally:  # A part that fails does not take the others' figures with it.
        print(hardware, report.table(figures), NOTES, sep="\n\n")
    if options.quick:
        print("With --quick, these figures are too short to quote.")


if __name__ == "__main__":
    main()
