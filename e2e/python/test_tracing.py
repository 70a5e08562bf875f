"""What a PyTorch trainer adds to a profile."""

import json
import sys
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch.profiler import profile, record_function, schedule  # noqa: E402

import paceline  # noqa: E402
from e2e.harness import program, traces  # noqa: E402
from e2e.harness.traces import is_within  # noqa: E402

X = torch.linspace(-1, 1, 64 * 4).view(64, 4)
ALONE = {"workers": 1, "servers": 1}


def network():
    model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout())
    model.add_module('<b>"head"\n', nn.Sequential(nn.Linear(8, 2)))
    return model


def trains():
    model = network()
    optimizer = torch.optim.Adamax(model.parameters())  # Which the trainer itself runs.
    job = paceline.distribute(model, optimizer)
    for _ in range(2):  # So that the loader's second child is forked in a traced step.
        for x in job.batches(X, 16, shuffle=True, num_workers=1):
            with record_function(f"body {job.step}, {job.micro_batch}"):
                model(x).square().mean().backward()
            optimizer.step()
    job.log(imported="paceline._torch.tracing" in sys.modules)


def test_operators_modules_and_structure_are_traced_and_change_nothing(start):
    fields = {"workers": 1, "strategy": "allreduce"}
    plain = start(trains, out="plain", **fields)
    run = start(trains, profile={"steps": [1, 5, 7]}, **fields)
    assert run.finish() == plain.finish()
    assert [each.out.result()["metrics"] for each in (plain, run)] == [
        {"imported": 0},
        {"imported": 1},
    ]
    assert (run.out.path / "logs/trainer-0.log").read_text() == ""

    for step in (1, 5, 7):
        trace = traces.of_step(run.out.path, step)["trainer-0"]
        bodies = [span for span in trace.of("annotation") if span["name"].startswith("body")]
        assert [span["name"] for span in bodies] == [f"body {step}, {n}" for n in (0, 1)]
        computes, applies = trace.of("paceline", "compute"), trace.of("paceline", "apply")
        for body, compute in zip(bodies, computes[:2], strict=True):  # Any later ones are checks.
            assert is_within(body, compute)
        for span in trace.of("operator"):
            assert any(is_within(span, phase) for phase in computes + applies), span
        assert trace.of("annotation", "Optimizer.step#Adamax.step")
        for label in ("model.0 (Linear)", 'model.<b>"head"\n.0 (Linear)'):
            for call in trace.of("module", label):
                assert sum(is_within(s, call) for s in trace.of("operator", "aten::addmm")) == 1
            assert len(trace.of("module", label)) == 2
        assert [span["args"] for span in trace.of("model")] == [
            {
                "model (Sequential)": "",
                "model.0 (Linear)": "weight [8, 4], bias [8]",
                "model.1 (BatchNorm1d)": "weight [8], bias [8], running_mean [8], running_var [8], "
                "num_batches_tracked []",
                "model.2 (Dropout)": "",
                'model.<b>"head"\n (Sequential)': "",
                'model.<b>"head"\n.0 (Linear)': "weight [2, 8], bias [2]",
            }
        ]

    said = json.loads(program.paceline("profile", run.out.path, "--json").stdout)
    calls = {entry["name"]: entry["calls"] for entry in said["operators"]}
    assert calls["aten::addmm"] == 3 * 2 * 2
    traces.Trace.load(run.out.path / "profile/merged.json")


def meets_obstacles():
    model = network()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    job = paceline.distribute(model, optimizer)
    seen = []

    def steps(count, forward=model, after=lambda: None):
        for x in job.batches(X, 16, steps=count):
            forward(x).square().mean().backward()
            optimizer.step()
            after()

    def note(own):
        seen.append(sum(event.name == "aten::addmm" for event in own.events()))

    def profiled_forward(x):
        with profile() as own:
            y = model(x)
        note(own)
        return y

    def broken(*_, **__):
        raise RuntimeError("no profiler today")

    with profile(schedule=schedule(wait=0, warmup=1, active=1, repeat=1)) as own:
        steps(2, after=own.step)
    note(own)
    steps(1, profiled_forward)
    with pytest.MonkeyPatch.context() as patch:
        # PyTorch 2.6 can never profile again after a failure between these two.
        phase = "_prepare_profiler" if torch.__version__ < "2.7" else "_enable_profiler"
        patch.setattr(torch.autograd.profiler, phase, broken)
        steps(1)
    steps(1)

    graphs = []
    steps(3, torch.compile(model, backend=lambda graph, _: graphs.append(graph) or graph))
    Path("seen").write_text(json.dumps([seen, len(graphs)]))


def test_the_programs_own_profiler_and_compiler_are_left_alone(start, tmp_path):
    # Its own profiler's schedule counts the body's runs.
    fields = {"microBatches": 1, "check": {"fraction": 0}}
    run = start(meets_obstacles, profile={"steps": [1, 2, 3, 4, 5, 7]}, **fields, **ALONE)
    run.finish()
    assert json.loads((tmp_path / "seen").read_text()) == [[2, 2], 1]
    files = {n: traces.of_step(run.out.path, n)["trainer-0"] for n in (1, 2, 3, 4, 5, 7)}
    assert [len(t.of("operator", "aten::addmm")) for t in files.values()] == [0, 0, 0, 0, 2, 2]
    assert [step for step, trace in files.items() if trace.of("module")] == [5]
    assert all(trace.of("model") for trace in files.values())
    log = (run.out.path / "logs/trainer-0.log").read_text()
    assert log.count("the program's own profiler is running") == 1
    assert log.count("no profiler today") == 1
