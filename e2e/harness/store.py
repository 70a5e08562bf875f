"""A real S3 server of the tests' own, and a client for it that shares no code with Paceline's."""

import hashlib
import hmac
import http.client
import os
import secrets
import socket
import subprocess
import time
import urllib.parse
from collections.abc import Mapping
from pathlib import Path
from typing import Self
from xml.etree import ElementTree

from e2e.harness import program
from e2e.harness.waiting import wait_for

BUCKET = "jobs"
_SCRIPT = program.ROOT / "scripts/minio"
_XMLNS = "{http://s3.amazonaws.com/doc/2006-03-01/}"


def obstacle() -> str:
    """Why there can be no server here, if there cannot."""
    probe = subprocess.run([_SCRIPT, "--version"], capture_output=True, text=True, check=False)
    return probe.stderr.strip() if probe.returncode else ""


class Store:
    def __init__(self, folder: Path, host: str = "127.0.0.1") -> None:
        self.key_id, self.secret = "key" + secrets.token_hex(6), secrets.token_hex(16)
        with socket.create_server((host, 0)) as probe:
            self.address = f"{host}:{probe.getsockname()[1]}"
        settings = {
            "MINIO_ROOT_USER": self.key_id,
            "MINIO_ROOT_PASSWORD": self.secret,
            "MINIO_BROWSER": "off",
            "MINIO_UPDATE": "off",
        }
        folder.mkdir(exist_ok=True)
        command = [str(_SCRIPT), "server", "--quiet", "--address", self.address, f"{folder}/data"]
        with (folder / "minio.log").open("wb") as log:
            self._server = subprocess.Popen(
                ["setpriv", "--pdeathsig=KILL", *command, "--certs-dir", folder / "certs"],
                env=os.environ | settings,
                stdout=log,
                stderr=log,
            )
        wait_for(lambda: self.send("PUT", f"/{BUCKET}")[0] == 200, "the store", interval=0.1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._server.kill()
        self._server.wait()

    def variables(self, address: str | None = None) -> dict[str, str]:
        """For a program that is to use it, perhaps by way of a proxy at `address`."""
        return {
            "AWS_ENDPOINT_URL": f"http://{address or self.address}",
            "AWS_ACCESS_KEY_ID": self.key_id,
            "AWS_SECRET_ACCESS_KEY": self.secret,
        }

    def get(self, key: str) -> bytes:
        return self._object("GET", key)

    def put(self, key: str, body: bytes) -> None:
        self._object("PUT", key, body)

    def delete(self, key: str) -> None:
        self._object("DELETE", key)

    def sizes(self, prefix: str) -> dict[str, int]:
        """Of the first thousand objects under that folder, by their keys within it."""
        query = f"list-type=2&prefix={urllib.parse.quote(prefix + '/', safe='')}"
        listing = ElementTree.fromstring(self.send("GET", f"/{BUCKET}?{query}")[2])
        return {
            entry.findtext(f"{_XMLNS}Key", "").removeprefix(prefix + "/"): int(
                entry.findtext(f"{_XMLNS}Size", "")
            )
            for entry in listing.iter(f"{_XMLNS}Contents")
        }

    def send(
        self, method: str, target: str, body: bytes = b"", headers: Mapping[str, str] | None = None
    ) -> tuple[int, list[tuple[str, str]], bytes]:
        """Signs the request, unless it is another's that has its `Host` still."""
        headers = dict(headers or {})
        if "Host" not in headers:
            headers |= self._signed(method, target, body)
        connection = http.client.HTTPConnection(self.address, timeout=60)
        try:
            connection.request(method, target, body, headers)
            reply = connection.getresponse()
            return reply.status, reply.getheaders(), reply.read()
        finally:
            connection.close()

    def _object(self, method: str, key: str, body: bytes = b"") -> bytes:
        status, _, reply = self.send(method, f"/{BUCKET}/{urllib.parse.quote(key)}", body)
        assert status in (200, 204), reply
        return reply

    def _signed(self, method: str, target: str, body: bytes) -> dict[str, str]:
        now, digest = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime()), hashlib.sha256(body)
        headers = {
            "host": self.address,
            "x-amz-content-sha256": digest.hexdigest(),
            "x-amz-date": now,
        }
        path, _, query = target.partition("?")
        lines = "".join(f"{name}:{value}\n" for name, value in headers.items())
        names = ";".join(headers)
        ordered = "&".join(sorted(query.split("&")))
        request = "\n".join([method, path, ordered, lines, names, digest.hexdigest()])
        scope = f"{now[:8]}/us-east-1/s3/aws4_request"
        text = f"AWS4-HMAC-SHA256\n{now}\n{scope}\n{hashlib.sha256(request.encode()).hexdigest()}"
        key = f"AWS4{self.secret}".encode()
        for word in (*scope.split("/"), text):
            key = hmac.digest(key, word.encode(), "sha256")
        fields = f"Credential={self.key_id}/{scope}, SignedHeaders={names}, Signature={key.hex()}"
        return headers | {"Authorization": f"AWS4-HMAC-SHA256 {fields}"}
