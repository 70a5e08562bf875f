"""Faults for a job with `stateCopies`, each of which waits until the last has been made good."""

from signal import SIGKILL

from e2e.harness.run import Run


def wait_for_all_copies(run: Run) -> None:
    def is_whole() -> bool:
        status = run.status()
        workers = sum(name.startswith("worker") for name in run.roles())
        return bool(status["hasAllCopies"]) and status["groupWorkers"] in (0, workers)

    run.wait_for(is_whole, "every copy of the state")


def kill_and_recover(run: Run, name: str) -> None:
    wait_for_all_copies(run)
    run.wait_for_replacement(run.signal(name, SIGKILL))
    run.wait_for(lambda: run.status(name)["step"] > 0, f"the new {name} to take part")
    run.wait_for_step(run.out.step() + 2)
    wait_for_all_copies(run)
