"""Gives each claim that names no class a directory of the host, for as long as the claim lives.

A cluster runs this as `python -m e2e.cluster.provisioner STATE`.
"""

import http.client
import json
import shutil
import socket
import sys
import time
from pathlib import Path

from e2e.cluster.api import Endpoint
from e2e.harness.process import Json

CLAIMS = "/api/v1/persistentvolumeclaims"
VOLUMES = "/api/v1/persistentvolumes"
RETRY_SECONDS = 0.2


class Provisioner:
    def __init__(self, state: Path) -> None:
        self._api = Endpoint.of_state(
            state, lambda host, port: socket.create_connection((host, port)), admin=True
        )
        self._directories = state / "volumes"

    def follow_claims(self) -> None:
        """Catches up with the claims, and keeps up until the watch ends."""
        listing = self._call("GET", CLAIMS)
        claims = {_volume_name(claim): claim for claim in listing["items"]}
        for directory in self._directories.iterdir():
            if directory.name not in claims:
                self._release(directory.name)
        for claim in claims.values():
            self._provide(claim)
        for event in self._api.watch(CLAIMS, listing["metadata"]["resourceVersion"]):
            if event["type"] == "DELETED":
                self._release(_volume_name(event["object"]))
            elif event["type"] == "ADDED":
                self._provide(event["object"])

    def _provide(self, claim: Json) -> None:
        spec, name = claim["spec"], _volume_name(claim)
        if any(spec.get(choice) for choice in ("storageClassName", "volumeName", "selector")):
            return
        directory = self._directories / name
        directory.mkdir(exist_ok=True)
        directory.chmod(0o777)  # The kubelet applies no fsGroup to a hostPath.
        volume = {
            "accessModes": spec["accessModes"],
            "capacity": spec["resources"]["requests"],
            "claimRef": {key: claim["metadata"][key] for key in ("namespace", "name", "uid")},
            "hostPath": {"path": str(directory), "type": "Directory"},
        }
        self._call("POST", VOLUMES, {"metadata": {"name": name}, "spec": volume})

    def _release(self, name: str) -> None:
        if (directory := self._directories / name).exists():
            self._call("DELETE", f"{VOLUMES}/{name}")
            shutil.rmtree(directory, ignore_errors=True)

    def _call(self, method: str, path: str, body: Json | None = None) -> Json:
        response = self._api.request(method, path, body)
        # Not found and already there both mean that an earlier attempt got through.
        if response.status >= 300 and response.status not in (404, 409):
            raise ConnectionError(f"{method} {path}: {response.text}")
        answer: Json = response.json()
        return answer


def _volume_name(claim: Json) -> str:
    return f"pvc-{claim['metadata']['uid']}"


def main() -> None:
    provisioner = Provisioner(Path(sys.argv[1]))
    while True:
        try:
            provisioner.follow_claims()
        except (OSError, http.client.HTTPException, json.JSONDecodeError) as error:
            print(repr(error), flush=True)
        time.sleep(RETRY_SECONDS)


if __name__ == "__main__":
    main()
