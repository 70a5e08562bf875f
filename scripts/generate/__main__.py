"""Writes the generated files. With --check, fails if any is out of date instead."""

import argparse
import subprocess
import sys

from scripts.generate import ROOT, crd, deploy, openapi, protos
from scripts.generate.text import to_json, to_yaml


def generate() -> dict[str, str]:
    """The text of each file, by its path in the repository."""
    job, status = protos.load("paceline.pb.TrainingJob", "paceline.pb.TrainingJobStatus")
    definition = crd.definition(job, status)
    return {
        "helm/paceline/crds/trainingjobs.yaml": to_yaml([definition], source="proto/"),
        "operator/api/openapi.json": to_json(openapi.document(job, status)),
        "deploy/paceline.yaml": to_yaml(deploy.manifests(definition), source=deploy.CHART),
        "deploy/trainingjob.yaml": deploy.example(),
    }


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/python -m scripts.generate", description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing")
    check = parser.parse_args().check
    try:
        files = generate()
    except (FileNotFoundError, subprocess.CalledProcessError) as error:
        print(error, file=sys.stderr)
        return 1

    stale = False
    for name, text in files.items():
        path = ROOT / name
        if path.exists() and path.read_text() == text:
            continue
        if check:
            print(f"{name} is out of date; run `make generate`", file=sys.stderr)
            stale = True
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
            print(f"Wrote {name}")
    return int(stale)


if __name__ == "__main__":
    sys.exit(main())
