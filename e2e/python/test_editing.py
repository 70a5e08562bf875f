"""Scripts that are edited, or given other arguments, between two runs in one directory."""

import json
import signal
import sys
import textwrap

import pytest
from safetensors.numpy import load_file

from e2e.harness import scripted
from e2e.harness.modes import mode
from e2e.harness.program import BAD_INPUT, FAILED, paceline
from e2e.harness.run import failure, final_weights

SCRIPT = """
import sys
from pathlib import Path
import numpy as np
from paceline import arrays
import helper

here = Path(__file__).parent
steps, loops, factor = map(int, sys.argv[1:])
size = float((here / "data.txt").read_text())
job = arrays.distribute({"w": np.zeros(1, np.float32)}, arrays.SGD(lr=1))
for _ in range(loops):
    for _ in job.batches(4, 4, steps=steps):
        job.push({"w": [-size * factor * helper.SIGN]})
    seen = job.once(lambda: float(job.weights["w"][0]))
job.log(seen=seen)
if job.is_chief:
    with open(here / "chiefs", "a") as file:
        print("ended", file=file)
"""


class Project:
    def __init__(self, folder, launch):
        self.folder, self._launch = folder, launch
        (folder / "train.py").write_text(SCRIPT)
        (folder / "helper.py").write_text("SIGN = 1\n")
        (folder / "data.txt").write_text("1")

    def edit(self, old, new, name="train.py"):
        text = (self.folder / name).read_text()
        assert old in text
        (self.folder / name).write_text(text.replace(old, new))

    def spec(self, steps=4, loops=1, factor=1, **fields):
        # Python would miss an edit that keeps a module's size within the same second.
        script = [sys.executable, "-B", str(self.folder / "train.py")]
        return scripted.spec([*script, *map(str, (steps, loops, factor))], **fields)

    def run(self, **options):
        return self._launch(self.spec(**options))

    def finish(self, **options):
        run = self.run(**options)
        run.finish()
        return run.out

    def refusal(self, out, **options):
        before, chiefs = out.files(), (self.folder / "chiefs").read_text()
        console = self.run(**options).expect(BAD_INPUT)
        assert (out.files(), (self.folder / "chiefs").read_text()) == (before, chiefs)
        assert "Succeeded" not in console
        assert "another directory" in console
        return console


@pytest.fixture
def project(tmp_path, launch):
    return Project(tmp_path, launch)


def revisions(out):
    return json.loads(paceline("verify", out.path, "--json").stdout)["revisions"]


def test_the_same_script_has_already_finished(project):
    out = project.finish()
    before = out.files()

    console = project.run(workers=1).expect(0)

    assert "already finished" in console
    assert out.result()["weightsDigest"] in console
    assert out.files() == before
    assert (project.folder / "chiefs").read_text() == "ended\n"


@pytest.mark.parametrize("servers", [0, 2])
@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (("-size", "-2 * size"), "train.py has changed"),
        (("1", "2", "helper.py"), "helper.py has changed"),
        (("1", "2", "data.txt"), "data.txt has changed"),
        (("lr=1", "lr=0.5"), "lr is 0.5 against 1"),
        (("(4, 4,", "(8, 4,"), "8 samples"),
        (("import helper", "import hepler"), "No module named 'hepler'"),
    ],
    ids=["the script", "a module", "its data", "the rate", "the data's size", "a mistake"],
)
def test_a_finished_job_refuses_an_edit(project, servers, edit, words):
    out = project.finish(servers=servers)
    project.edit(*edit)

    assert words in project.refusal(out, servers=servers)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"factor": 2}, "spec.workers.command"),
        ({"steps": 3}, "a loop of 3 steps"),
        ({"steps": 5}, "a loop of 5 steps"),
        ({"loops": 1}, "spec.workers.command"),
        ({"loops": 3, "factor": 2}, "more than one argument"),
    ],
    ids=["another", "shorter", "an earlier loop longer", "fewer loops", "more and another"],
)
def test_a_finished_job_refuses_other_arguments(project, arguments, words):
    out = project.finish(loops=2)

    assert words in project.refusal(out, **{"loops": 2} | arguments)


@pytest.mark.parametrize(
    "fields",
    [
        {"servers": 0},
        {},
        mode("gradient"),
        mode("diloco", period=2, outerLr=1, outerMomentum=0),
    ],
    ids=["allreduce", "ps", "async", "diloco"],
)
@pytest.mark.parametrize("more", [{"steps": 12}, {"loops": 3}], ids=["steps", "loops"])
def test_an_argument_that_asks_for_more_steps_goes_on(project, fields, more):
    history = project.finish(**fields).ledger()

    run = project.run(**more, **fields)

    assert final_weights(run)["w"] == run.out.result()["metrics"]["seen"] == 12
    assert run.out.ledger()[: len(history)] == history
    assert run.out.result()["rollbacks"] == 0
    (revision,) = revisions(run.out)
    assert revision["step"] == len(history)
    assert "already finished" in project.run(**more, **fields).expect(0)


def test_edits_that_ask_for_more_steps_go_on_again_and_again(project):
    project.finish(servers=0)
    project.edit("range(loops)", "range(loops + 1)")
    project.finish(servers=0)
    project.edit("steps=steps", "steps=steps + 3 * (job.step > 0)")

    out = project.finish(servers=0)

    assert load_file(out.model)["w"] == out.result()["metrics"]["seen"] == 11
    assert revisions(out) == [{"step": n, "changes": ["train.py has changed"]} for n in (4, 8)]


def test_more_steps_excuse_no_other_data(project):
    out = project.finish()
    project.edit("1", "2", "data.txt")

    assert "data.txt has changed" in project.refusal(out, steps=8)


def test_a_review_outlasts_its_coordinator(project):
    project.finish()
    project.edit(
        "job.log(",
        "while not (here / 'go').exists(): pass\n"
        "for _ in job.batches(4, 4):\n    job.push({'w': [-1]})\njob.log(",
    )
    run = project.run()
    run.wait_for(lambda: run.status()["workers"] == 2, "the workers")

    run.wait_for_replacement(run.signal("coordinator-0", signal.SIGKILL))
    (project.folder / "go").touch()

    assert final_weights(run)["w"] == 5


def test_a_short_last_round_cannot_grow(project):
    fields = mode("diloco", period=3)
    out = project.finish(**fields)

    assert "only 1 of 3 local steps" in project.refusal(out, steps=6, **fields)


def test_without_a_launcher_the_workers_show_whether_the_script_is_the_same(project, by_hand):
    def run(**options):
        job = by_hand(project.spec(workers=1, servers=1, **options))
        job.start_all()
        return job, job["coordinator-0"]

    job, _ = run()
    job.finish()
    before = job.out.files()
    project.edit("-size", "-2 * size")

    job, coordinator = run()
    assert job.wait() == BAD_INPUT
    assert "train.py has changed" in job.log(coordinator)
    assert job.out.files() == before

    project.edit("-2 * size", "-size")
    run(loops=2)[0].finish()
    assert load_file(job.out.model)["w"] == 8


def test_a_damaged_model_is_exported_again_only_for_the_same_script(project):
    out = project.finish()
    whole, result = out.model.read_bytes(), out.result()
    out.model.write_bytes(whole[:10])
    project.edit("-size", "-2 * size")
    project.refusal(out)
    project.edit("-2 * size", "-size")

    project.finish()

    assert (out.model.read_bytes(), out.result()) == (whole, result)


@pytest.mark.parametrize("servers", [0, 2])
def test_a_mended_script_resumes_and_that_is_on_record(project, servers):
    mistake = "        while job.step == 3: pass\n        job.push"
    project.edit("        job.push", mistake)
    run = project.run(servers=servers)
    run.wait_for_step(2)
    assert run.interrupt() == 2
    project.edit(mistake, "        job.push")

    run = project.run(servers=servers)

    assert final_weights(run)["w"] == 4
    (event,) = run.out.events("revised")
    assert "after step 2 with a change: train.py has changed" in event["text"]
    assert event["text"] in run.console()
    assert "after step 2: train.py has changed" in paceline("verify", run.out.path).stdout


def script_of(folder, text):
    """It leaves a line in `starts` each time that it is run."""
    (folder / "train.py").write_text(
        f"print(file=open({str(folder / 'starts')!r}, 'a'), flush=True)\n{textwrap.dedent(text)}"
    )
    return scripted.spec([sys.executable, str(folder / "train.py")], workers=1)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("import no_such_module", "No module named 'no_such_module'"),
        ("import paceline\nfrom os import nothing", "cannot import name 'nothing'"),
        ("import paceline", "paceline.distribute()"),
        ("print('hello')", "paceline.distribute()"),
    ],
)
def test_a_script_that_cannot_begin_is_run_once(launch, tmp_path, text, words):
    assert words in failure(launch(script_of(tmp_path, text)))
    assert (tmp_path / "starts").read_text() == "\n"


def test_any_other_error_is_shown_at_its_first_restart_and_only_then(launch, tmp_path):
    run = launch(script_of(tmp_path, "raise OSError('no data yet')") | {"backoffLimit": 1000})

    run.wait_for(lambda: "no data yet" in run.console(), "the error")
    shown = run.console().count("no data yet")
    run.wait_for(lambda: len(run.out.events("restarted")) > 3, "more restarts")
    assert run.console().count("no data yet") == shown


def test_a_scripts_words_stay_text(launch, tmp_path):
    text = r"""
        import sys
        import numpy as np
        from paceline import arrays

        ODD = "a\x1b[2J\x9b2J\u202e\r\nSucceeded"
        job = arrays.distribute({ODD: np.zeros(1, np.float32)}, arrays.SGD(lr=1))
        for _ in job.batches(4, 4, steps=2):
            job.push({})
        if sys.argv[1:]:
            raise ValueError(ODD)
        job.log(**{ODD: 1})
    """
    spec = script_of(tmp_path, text) | {"backoffLimit": 1}
    succeeded = launch(spec).expect(0)
    spec["workers"]["command"].append("raise")
    failed = launch(spec, out="failed").expect(FAILED)

    assert r"a\x1b[2J\xc2\x9b2J\xe2\x80\xae\x0d\x0aSucceeded" in succeeded
    assert r"a\x1b[2J\xc2\x9b2J" in failed
    for console in (succeeded, failed, (tmp_path / "failed/logs/coordinator-0.log").read_text()):
        assert not set(console) & set("\x1b\x9b\u202e")
