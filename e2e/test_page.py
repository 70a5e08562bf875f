"""The live page and `paceline report`, as a real browser shows them."""

import json
import random
import re
import shutil
import signal
import time

import pytest
from selenium.webdriver.common.by import By

from e2e.harness import jobs
from e2e.harness.browser import Browser
from e2e.harness.program import BAD_INPUT, FAILED, paceline
from e2e.harness.run import Run

HOSTILE = "</script><img src=x onerror=alert(1)>\"'&amp;<!--\n{{script}}"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with Browser(tmp_path_factory.mktemp("chromium")) as browser:
        yield browser


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """A job that has lost a server, and so rolled back."""
    spec = jobs.synthetic(compute_ms=10, checkpoint={"everySteps": jobs.STEPS - 10})
    with Run(spec, tmp_path_factory.mktemp("finished") / "out") as run:
        run.wait_for_step(30)
        run.signal("ps-1", signal.SIGKILL)
        run.finish()
    return run.out


def address(run):
    return run.wait_for(lambda: re.search(r"Watch it at (\S+)\n", run.console()), "its address")[1]


def watch(browser, run):
    run.status()
    browser.open(address(run))
    wait_to_see(browser, run, "#state", "Training")


def wait_to_see(browser, run, selector, words):
    run.poll_interval = 0.1
    run.wait_for(lambda: words in browser.text(selector), f"'{words}' in {selector}")


def shown_step(browser):
    return int(re.match(r"step ([\d,]+)", browser.text("#position"))[1].replace(",", ""))


def open_report(browser, out, status=0):
    """Returns the warnings."""
    done = paceline("report", out, status=status)
    assert done.stdout == f"{out}/report.html\n"
    browser.open(f"file://{out}/report.html")
    assert browser.errors() == []
    assert browser.requests() == {f"file://{out}/report.html"}
    return done.stderr


def test_the_printed_address_shows_a_moving_job_and_asks_only_its_coordinator(browser, endless):
    watch(browser, endless)
    first = shown_step(browser)
    endless.wait_for(lambda: shown_step(browser) > first, "the page to move")
    wait_to_see(browser, endless, "#reason", "awaits")

    assert browser.texts(".plots h2")[:2] == ["Loss", "Throughput"]
    assert browser.texts(".lane .label") == ["trainer-0", "trainer-1"]
    assert browser.errors() == []
    origin = f"http://{endless['coordinator-0'].http}"
    assert browser.requests() == {f"{origin}/", f"{origin}/v1/view"}


def test_the_printed_token_opens_the_view_and_nothing_else(endless):
    token = address(endless).partition("#token=")[2]
    coordinator = endless["coordinator-0"]

    assert token not in coordinator.token
    view = coordinator.request("GET", "/v1/view", token=token)
    assert view.json()["status"]["name"] == "test"
    assert coordinator.token not in view.text
    for wrong in ("", token[:-1], token + "0"):
        assert coordinator.request("GET", "/v1/view", token=wrong).status == 401
    for method, path in [("GET", "/v1/status"), ("GET", "/v1/members"), ("POST", "/v1/stop")]:
        assert coordinator.request(method, path, token=token).status == 401


def test_without_a_token_the_page_asks_for_the_jobs(browser, endless):
    coordinator = endless["coordinator-0"]
    browser.open(f"http://{coordinator.http}/")
    assert browser.texts("#state") == []

    browser.driver.find_element(By.ID, "token").send_keys("wrong\n")
    wait_to_see(browser, endless, "#refusal", "refused")
    browser.driver.find_element(By.ID, "token").send_keys(f"{coordinator.token}\n")
    wait_to_see(browser, endless, "#state", "Training")

    assert browser.driver.current_url == address(endless)


def test_it_names_a_slow_worker_and_then_a_frozen_one(browser, launch):
    slow = {"slowTrainers": [1], "slowdown": 8}
    spec = jobs.synthetic(workers=3, steps=jobs.ENDLESS, compute_ms=20, model=slow)
    run = launch(spec)
    watch(browser, run)

    def named(cause):
        return re.findall(r"worker-\d", browser.text(f"#stragglers .{cause}"))

    run.wait_for(lambda: named("slow") == ["worker-1"], "the page to name worker-1 alone")
    # It is too slow for its work to count, unless it was there for the first step.
    lane = "trainer-1" if 1 in run.out.trainers() else "worker-1"
    wait_to_see(browser, run, ".lane:has(.span.slow) .label.slow", lane)

    frozen = run.signal("worker-2", signal.SIGSTOP)
    run.wait_for(lambda: named("silent") == ["worker-2"], "the page to name worker-2 alone")
    wait_to_see(browser, run, ".lane:has(.span.silent) .label.silent", "trainer-2")

    frozen.process.signal(signal.SIGCONT)
    run.wait_for(lambda: (named("slow"), named("silent")) == (["worker-1"], []), "its recovery")
    assert browser.errors() == []


def test_it_says_why_a_job_has_stalled_and_outlasts_the_coordinator(browser, launch):
    # A server that dies just after a checkpoint costs no rollback, so there is only the first.
    run = launch(jobs.synthetic(steps=jobs.ENDLESS, checkpoint={"everySteps": jobs.ENDLESS}))
    watch(browser, run)
    run.wait_for_step(1)

    run.signal("ps-1", signal.SIGSTOP)
    wait_to_see(browser, run, "#reason", "ps-1 has stopped answering")
    assert "Stalled" in browser.text("#state")
    run.signal("ps-1", signal.SIGKILL)
    wait_to_see(browser, run, "#events", "rolled back")

    run.signal("coordinator-0", signal.SIGSTOP)
    wait_to_see(browser, run, "#state", "does not answer")
    run.signal("coordinator-0", signal.SIGKILL)
    wait_to_see(browser, run, "#state", "Training")
    assert "rolled back" in browser.texts("#events .kind")
    assert browser.texts("#warnings li") == []


def test_the_view_follows_the_ledger_through_a_rollback(launch):
    run = launch(jobs.synthetic(steps=jobs.ENDLESS, compute_ms=10, checkpoint={"everySteps": 1000}))

    def view():
        return run["coordinator-0"].request("GET", "/v1/view").json()

    run.wait_for_step(20)
    before = view()["buckets"]
    run.signal("ps-1", signal.SIGKILL)
    run.wait_for(lambda: run.status()["generation"] == 2, "the rollback")
    run.wait_for_step(before["last"][-1] + 20)

    after, ledger = view()["buckets"], run.out.ledger()
    assert after["end"] == [ledger[step - 1]["time"] for step in after["last"]]
    assert after["end"][0] > before["end"][-1]


def test_a_jobs_words_stay_text(browser, launch_script, tmp_path):
    def script(trainer, words):
        for task in trainer.train({"w": [0]}, steps=10**6):
            time.sleep(0.01)
            trainer.log(words, 7)
            task.gradient = {"w": [1]}
            if Path("fail").exists():  # noqa: F821
                raise ValueError(words)

    run = launch_script(script, {"words": HOSTILE}, backoffLimit=0)
    watch(browser, run)
    wait_to_see(browser, run, ".plots h2", HOSTILE)
    browser.hover("svg.logged")
    wait_to_see(browser, run, "#tip", f"{HOSTILE}: 7")
    assert browser.texts("img") == []
    assert browser.errors() == []

    (tmp_path / "fail").touch()
    run.expect(FAILED)
    open_report(browser, run.out.path)
    assert "Failed" in browser.text("#state")
    assert HOSTILE in browser.text("#reason")
    assert HOSTILE in browser.texts(".plots h2")
    assert browser.texts("img") == []


def test_the_report_shows_a_finished_run(browser, finished):
    assert open_report(browser, finished.path) == ""

    assert browser.text("#state") == f"Succeeded after {jobs.STEPS} steps"
    assert {"checkpoint", "rolled back"} <= set(browser.texts("#events .kind"))
    for mark in ("fault", "rollback", "checkpoint"):
        assert browser.texts(f"#main-plots svg.loss .mark.{mark}")
    assert browser.texts(".lane:has(.bars) .label") == ["trainer-0", "trainer-1"]
    assert browser.texts(".lane:has(.fault) .label") == ["ps-1"]

    browser.driver.find_element(By.ID, "by-step").click()
    browser.hover("#main-plots svg.loss")
    step, loss = re.match(r"step (\d+) .*\nLoss: (\S+)", browser.text("#tip > *")).groups()
    assert 0.35 < int(step) / jobs.STEPS < 0.55
    expected = finished.ledger()[int(step) - 1]["loss"]
    assert float(loss.replace(",", "")) == pytest.approx(expected, rel=1e-3)


def test_the_report_shows_a_running_job_and_a_stopped_one(browser, endless, interrupted):
    open_report(browser, endless.out.path)
    assert "Unfinished" in browser.text("#state")

    open_report(browser, interrupted.path)
    assert "Stopped" in browser.text("#state")


@pytest.mark.parametrize("name", ["steps.jsonl", "events.jsonl", "job", "result.json"])
def test_the_report_names_a_damaged_file_and_shows_the_rest(browser, finished, tmp_path, name):
    out = shutil.copytree(finished.path, tmp_path / "out")
    content = bytearray((out / name).read_bytes())
    middle = len(content) // 2
    content[middle : middle + 40] = random.Random(1).randbytes(40)
    (out / name).write_bytes(content)

    assert str(out / name) in open_report(browser, out, FAILED)
    assert str(out / name) in browser.text("#warnings")
    assert browser.texts("#main-plots svg.loss .line")


def test_the_report_draws_absurd_figures(browser, tmp_path):
    def line(step, value):
        work = {"microBatch": 0, "trainer": 2**32 - 1, "weightsStep": 0, "seconds": value}
        values = {"loss": value, "gradNorm": abs(value or 0), "logged": {"x": value, "same": 0}}
        return json.dumps({"step": step, "time": -step % 9, "contributions": [work]} | values)

    values = [1.7e308, -1.7e308, None, 5e-324, 0]
    lines = [line(step, value) for step, value in enumerate(values, 1)]
    (tmp_path / "steps.jsonl").write_text("\n".join([*lines, line(2**64 - 1, 1), ""]))

    assert f"step {2**64 - 1} follows step 5" in open_report(browser, tmp_path, FAILED)
    assert browser.texts("#main-plots svg.loss .line")


def test_the_report_refuses_what_is_no_job(finished, tmp_path):
    assert "holds no job" in paceline("report", tmp_path, status=BAD_INPUT).stderr
    nowhere = tmp_path / "missing"
    assert str(nowhere) in paceline("report", nowhere, status=BAD_INPUT).stderr
    done = paceline("report", finished.path, "-o", nowhere / "report.html", status=BAD_INPUT)
    assert str(nowhere) in done.stderr
