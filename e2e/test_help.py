"""Each --help, and each of a newcomer's mistakes, says what to do next."""

import re
import socket
import sys

import pytest

from e2e.harness import jobs
from e2e.harness.program import BAD_INPUT, FAILED, ROOT, paceline

EXAMPLE = "examples/fashion-mnist.yaml"


@pytest.fixture(autouse=True)
def _in_a_checkout(tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "empty").mkdir()
    (tmp_path / "file").touch()
    monkeypatch.chdir(tmp_path)
    for name in ("PACELINE_SERVER", "PACELINE_API_TOKEN", "PACELINE_TOKEN", "PYTHONPATH"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("KUBECONFIG", "absent")


@pytest.fixture(scope="module")
def helps():
    """Each command's --help, and under "" the program's own."""
    overview = paceline("--help").stdout
    commands = re.findall(r"^  ([a-z]+)  ", overview, re.MULTILINE)
    assert {"run", "submit", "worker"} <= set(commands)
    return {"": overview} | {name: paceline(name, "--help").stdout for name in commands}


def examples(text):
    """The words after `paceline` in each example, without its remark."""
    lines = re.findall(r"^  paceline (.*?)(?:    .*)?$", text.partition("Examples:")[2], re.M)
    return [line.split(" -- ")[0].split() for line in lines]


def test_every_command_has_an_example_of_itself(helps):
    shown = {name: {words[0] for words in examples(text)} for name, text in helps.items()}
    assert [name for name in helps if (name or "run") not in shown[name]] == []


def test_examples_use_only_commands_and_flags_that_exist(helps):
    for text in helps.values():
        for command, *words in examples(text):
            flags = re.findall(r"(?:^  |,)(--?[\w-]+)", helps[command], re.MULTILINE)
            assert {word for word in words if word.startswith("-")} <= set(flags), command


def test_the_files_that_help_names_exist(helps):
    paths = re.findall(r"\b(?:docs|examples|helm)/[\w.-]*\w", "".join(helps.values()))
    assert paths
    assert [path for path in paths if not (ROOT / path).exists()] == []


MISTAKES = {
    "": "Examples:.*paceline run -f",
    "rnu": 'no command "rnu". It has run, plan, .*`paceline --help`',
    "run": "give a job file with -f, or a trainer's command after --",
    f"run {EXAMPLE}": "Give a job file with -f.*`paceline run --help`",
    "run python train.py": 'does not take "python".*command after --',
    "plan -- python3 train.py": "Give the script's path",
    "operator --image paceline:dev --kubeconfig absent": "absent: No such.*Give --kubeconfig",
    "run -f train.py": "as -- python train.py",
    "run -f": "--file.*`paceline run --help`",
    "run -f examples/fashion.yaml": f"examples/fashion.yaml: No such file.*such as {EXAMPLE}",
    "run -f examples": "Is a directory. Give -f a job file",
    f"run -f {EXAMPLE} --worker 3": 'does not take "--worker". It takes .*--workers',
    f"run -f {EXAMPLE} --workers 0": "must be at least 1",
    f"run -f {EXAMPLE} --set steps=3": "it belongs under spec",
    f"run -f {EXAMPLE} --set spec.steps": "such as spec.steps=300",
    f"run -f {EXAMPLE} --set spec.trasnport=tcp": "did you mean transport",
    f"run -f {EXAMPLE} --set spec.transport=tpc": "expected auto, tcp or grpc",
    f"run -f {EXAMPLE} --set spec.data.idx.directory=empty": (
        "check spec.data.idx.directory.*dataset-fashion-mnist"
    ),
    f"run -f {EXAMPLE} --out file": "Give another --out",
    "run -- pythn train.py": "cannot run pythn.*a program on the PATH",
    "verify": "DIR is required.*`paceline verify --help`",
    "scale empty --worker 3": 'does not take "--worker". It takes .*--workers',
    "profile empty": "add --record 3",
    "status": "name the job's directory",
    "list": "--server.*`paceline submit --help`",
    f"submit -f {EXAMPLE}": "--server.*`paceline submit --help`",
}
for _command in ("verify", "report", "inspect", "export -o model", "diff empty", "status", "stop"):
    for _directory in ("empty", "nowhere"):
        MISTAKES[f"{_command} {_directory}"] = f"{_directory}.*[Nn]ame .* --out directory"


@pytest.mark.parametrize("line", MISTAKES)
def test_a_mistaken_command_gets_advice(line):
    said = paceline(*line.split(), status=BAD_INPUT).stderr
    assert re.search(MISTAKES[line], said, re.DOTALL), said


@pytest.mark.parametrize(
    ("script", "status", "advice"),
    [
        (None, BAD_INPUT, "Give the script's path"),
        ("import paceline", FAILED, "python -m pip install \\."),
        ("import torch", FAILED, "python -m pip install torch"),
        ("print('trained')", FAILED, r"must call paceline.distribute\(\)"),
        ("1 / 0", FAILED, "ZeroDivisionError.*output is in runs/train/logs.*run the job again"),
    ],
)
def test_a_script_that_cannot_train_gets_advice(tmp_path, script, status, advice):
    if script:
        (tmp_path / "train.py").write_text(script)
    command = [sys.executable, "-S", "train.py"]  # -S: with no package installed.
    said = paceline("run", "--set", "spec.backoffLimit=0", "--", *command, status=status).stderr
    assert re.search(advice, said, re.DOTALL), said


def test_a_used_directory_says_to_give_another(tmp_path):
    run = ("run", "-f", jobs.write(jobs.synthetic(steps=2), tmp_path / "job.yaml"), "--out", "a")
    paceline(*run)
    assert "give another --out" in paceline(*run).stderr
    assert (
        "Use another directory" in paceline(*run, "--set", "spec.seed=99", status=BAD_INPUT).stderr
    )
    assert "`paceline inspect`" in paceline("status", "a", status=BAD_INPUT).stderr


def test_a_server_that_is_not_there_says_how_to_reach_one(monkeypatch):
    with socket.socket() as reserved:  # Ours, and never listening.
        reserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved.getsockname()[1]}"

        def refusal(*arguments):
            return paceline(*arguments, status=BAD_INPUT).stderr

        assert "`kubectl create token`" in refusal("list", "--server", f"http://{address}")
        assert "`openssl rand" in refusal("status", "--coordinator", address)
        monkeypatch.setenv("PACELINE_API_TOKEN", "a" * 48)
        monkeypatch.setenv("PACELINE_TOKEN", "a" * 48)
        assert "`paceline submit --help`" in refusal("list", "--server", f"http://{address}")
        assert "Check that the job is running" in refusal("status", "--coordinator", address)
