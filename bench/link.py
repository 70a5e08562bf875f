"""Real backward passes over limited links, beside DDP: how much of the exchange they hide.

`python -m bench.link` times one layout alone, and prints each of its steps.
"""

import argparse
import contextlib
import dataclasses
import json
from collections.abc import Iterator, Mapping
from statistics import median

from bench.comparison import show
from bench.measure import Effort, gaps_ms, limit, next_times, over_links, python_command, scratch
from bench.peers.link_layout import (
    BACKWARD_SECONDS,
    MEGABITS,
    MODEL_MIB,
    SAMPLES_A_MICRO_BATCH,
    WARM_UP_STEPS,
    Layout,
)
from bench.peers.processes import python_module
from bench.peers.ranks import TIMEOUT_SECONDS, TUNED_MALLOC
from bench.report import Figure, Target
from e2e.harness import jobs, namespaces
from e2e.harness.by_hand import ByHand
from e2e.harness.process import Json
from e2e.harness.waiting import wait_for

STEPS = 4  # A timed wait varies little.
FORMS = ("batches", "steps")
DEFAULTS, TUNED = "DDP's defaults", "DDP at its best"
DDP_SETTINGS: dict[str, Json] = {
    DEFAULTS: {},
    # A bucket is then a layer. Larger ones are slower, and static_graph changes nothing.
    TUNED: {"bucket_cap_mb": 4, "gradient_as_bucket_view": True, "fused": True},
}


@contextlib.contextmanager
def warm_job(layout: Layout, form: str, **fields: object) -> Iterator[ByHand]:
    """It runs until the block ends. `fields` replace those of its spec."""
    micro_batches = layout.ranks * layout.micro_batches
    command = python_command(
        "bench.link_trainer",
        form,
        f"--backward-seconds={BACKWARD_SECONDS / layout.micro_batches}",
        f"--batch-size={micro_batches * SAMPLES_A_MICRO_BATCH}",
        f"--steps={jobs.ENDLESS}",
    )
    spec = {
        "strategy": "allreduce",
        "encryption": "none",
        "check": {"fraction": 0},  # Checked steps lengthen the start, and miss the median.
        "microBatches": micro_batches,
        "workers": {"replicas": layout.workers, "trainers": layout.trainers, "command": command},
        "checkpoint": {"everySteps": jobs.ENDLESS},
    } | fields
    with over_links(spec, MEGABITS) as job:
        job.wait_for_step(WARM_UP_STEPS)
        job.wait_for_trainers(range(layout.ranks))
        yield job


def paceline_ms(layout: Layout, form: str, steps: int = STEPS, **fields: object) -> list[float]:
    """Of each step."""
    with warm_job(layout, form, **fields) as job:
        return gaps_ms(next_times(job, steps))


def ddp_ms(
    layout: Layout, settings: Mapping[str, Json] = DDP_SETTINGS, steps: int = STEPS
) -> dict[str, list[float]]:
    """Of each step, by the name of its settings."""
    hosts = [f"host-{index}" for index in range(layout.workers)]
    with (
        scratch() as folder,
        contextlib.closing(namespaces.Network(hosts)) as network,
        contextlib.ExitStack() as stack,
    ):
        limit(network, MEGABITS)
        command = (
            *("bench.peers.link_ddp", json.dumps(settings), f"--folder={folder}"),
            *(f"--ranks={layout.ranks}", f"--micro-batches={layout.micro_batches}"),
            f"--steps={steps}",
        )
        environment = TUNED_MALLOC | {"GLOO_SOCKET_IFNAME": "eth0"}
        ranks = []
        for rank in range(layout.ranks):
            with network.inside(hosts[rank // layout.trainers]):
                started = python_module(*command, f"--rank={rank}", log=None, **environment)
                ranks.append(stack.enter_context(started))

        def have_ended() -> bool:
            statuses = [rank.poll() for rank in ranks]
            assert not any(statuses), f"a rank failed; their exit statuses are {statuses}"
            return None not in statuses

        wait_for(have_ended, "DDP's ranks to end", timeout=TIMEOUT_SECONDS, interval=0.1)
        times: dict[str, list[float]] = json.loads((folder / "steps.json").read_text())
        return times


def compare(
    name: str, layout: Layout, forms: tuple[str, ...], peers: Mapping[str, float], effort: Effort
) -> Iterator[Figure]:
    """`peers` has the speed to reach, against each of DDP's settings."""
    steps = max(1, round(STEPS * effort.share_of_steps))
    rounds: dict[str, list[float]] = {each: [] for each in (*forms, *peers)}
    for _ in range(effort.rounds):
        times = ddp_ms(layout, {peer: DDP_SETTINGS[peer] for peer in peers}, steps)
        times |= {form: paceline_ms(layout, form, steps) for form in forms}
        for contestant, each_step in times.items():
            rounds[contestant].append(median(each_step))

    compute, wire = 1000 * BACKWARD_SECONDS, 1000 * layout.wire_seconds
    for form in forms:
        title, ours = f"{name}: job.{form}", rounds[form]
        for peer, least in peers.items():
            speed = median(rounds[peer]) / median(ours)
            yield Figure(
                title,
                show(ours),
                f"{peer}: {show(rounds[peer])}",
                f"{speed:.2f}x as fast",
                Target(f"at least {least:g}x", speed >= least),
            )
        excess = median(ours) / max(compute, wire)
        yield Figure(
            title,
            show(ours),
            f"compute: {compute:.0f} ms, wire: {wire:.0f} ms",
            f"{excess:.2f}x the longer",
            Target("at most 1.25x", excess <= 1.25),
        )


def measure(effort: Effort) -> Iterator[Figure]:
    name = f"{MODEL_MIB} MiB over {MEGABITS / 1000:g} Gbit/s"
    if obstacle := namespaces.obstacle():
        yield Figure(name, f"NOT MEASURED: {obstacle}")
        return
    # Starting takes longer than the steps do, and rounds differ little.
    fewer, once = (dataclasses.replace(effort, rounds=n) for n in (max(1, effort.rounds - 1), 1))
    yield from compare(name, Layout(), FORMS, {DEFAULTS: 1.05, TUNED: 1}, fewer)
    for detail, layout in (
        ("2 micro-batches a trainer", Layout(micro_batches=2)),
        ("2 trainers a worker", Layout(trainers=2)),
    ):
        yield from compare(f"{name}, {detail}", layout, ("steps",), {TUNED: 1}, once)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.link", description=__doc__)
    parser.add_argument("contestants", nargs="+", choices=[*FORMS, "ddp"])
    parser.add_argument("--workers", type=int, default=Layout.workers)
    parser.add_argument("--trainers", type=int, default=Layout.trainers, help="in each worker")
    parser.add_argument(
        "--micro-batches", type=int, default=Layout.micro_batches, help="of each trainer"
    )
    parser.add_argument("--steps", type=int, default=STEPS)
    options = parser.parse_args()
    layout = Layout(options.workers, options.trainers, options.micro_batches)
    for contestant in options.contestants:
        if contestant == "ddp":
            times = ddp_ms(layout, steps=options.steps)
        else:
            times = {f"job.{contestant}": paceline_ms(layout, contestant, options.steps)}
        for name, steps in times.items():
            print(f"{name}: {median(steps):.0f} ms, of", *(f"{ms:.0f}" for ms in steps))


if __name__ == "__main__":
    main()
