"""Where the keys for S3 come from, and that they go nowhere else."""

import itertools
import json
import urllib.parse

import pytest

from e2e.harness import jobs, program
from e2e.harness.program import paceline
from e2e.harness.store_proxy import Reply

EXPIRY = "2100-01-01T00:00:00Z"


@pytest.fixture
def look(url, monkeypatch):
    """Returns what comes of a request with no keys in the environment."""
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    return lambda: paceline("inspect", url, status=program.BAD_INPUT).stderr


def was_let_in(answer):
    return "there is nothing under" in answer


@pytest.mark.parametrize(("start", "newline"), [("", "\n"), ("\ufeff", "\r\n")])
def test_a_profile_in_the_shared_files(look, store, proxy, monkeypatch, tmp_path, start, newline):
    lines = [
        "[default]",
        "aws_access_key_id = other",
        "# For training.",
        "[ml]",
        f"aws_access_key_id={store.key_id}",
        f"AWS_SECRET_ACCESS_KEY = {store.secret} ",
    ]
    (tmp_path / "credentials").write_bytes((start + newline.join(lines)).encode())
    services = "".join(f"{name} =\n  endpoint_url = none\n" for name in ("sts", "sqs"))
    config = f"[services a]\n{services}[profile ml]\nendpoint_url = http://{proxy.address}/\n"
    (tmp_path / "config").write_text(config)
    assert "both a key's id and its secret" in look()
    monkeypatch.setenv("AWS_PROFILE", "ml")
    monkeypatch.setenv("AWS_ENDPOINT_URL", "")
    monkeypatch.setenv("https_proxy", f"http://{proxy.address}")  # So that nothing reaches AWS.
    assert was_let_in(look())
    monkeypatch.setenv("AWS_PROFILE", "absent")
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{proxy.address}")
    assert "AWS_PROFILE names absent" in look()


def test_missing_and_wrong_keys_are_named(look, store, monkeypatch):
    assert "no credentials were found" in look()
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", store.key_id)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    assert "SignatureDoesNotMatch" in look()


class Issuer:
    """A proxy's rule that is a token service and a container's endpoint too.

    The tokens that it issues are good until a test takes them out of `good`.
    """

    def __init__(self, identity):
        self.identity = identity
        self.numbers = itertools.count()
        self.good = set()

    def __call__(self, request):
        if request.target not in ("/", "/container"):
            token = request.headers.get("x-amz-security-token")
            if token not in self.good:
                return Reply.error(400, "ExpiredToken", f"{token} has expired")
            return request.unsigned()

        form = urllib.parse.parse_qs(request.body.decode())
        shown = form.get("WebIdentityToken", [request.headers.get("Authorization")])[0]
        if shown != self.identity.read_text().strip():
            return Reply(403, b"")
        token = f"SECRET-token-{next(self.numbers)}" + "x" * 1000
        self.good.add(token)
        keys = {"AccessKeyId": "SECRET-id", "SecretAccessKey": "SECRET-key", "Expiration": EXPIRY}
        if request.method == "GET":
            return Reply(200, json.dumps(keys | {"Token": token}).encode())
        xml = "".join(f"<{k}>{v}</{k}>" for k, v in (keys | {"SessionToken": token}).items())
        action = form["Action"][0]
        for tag in ("Credentials", f"{action}Result", f"{action}Response"):
            xml = f"<{tag}>{xml}</{tag}>"
        return Reply(200, xml.encode())


@pytest.mark.parametrize("source", ["web identity", "container"])
def test_expired_keys_are_renewed_and_none_is_written_down(
    launch, undisturbed, look, store, proxy, prefix, url, monkeypatch, tmp_path, source
):
    identity = tmp_path / "identity"
    identity.write_text("SECRET+identity/1\n")
    variables = {
        "web identity": {"WEB_IDENTITY_TOKEN_FILE": identity, "ROLE_ARN": "arn:aws:iam::1:role/a"},
        "container": {
            "CONTAINER_AUTHORIZATION_TOKEN_FILE": identity,
            "CONTAINER_CREDENTIALS_FULL_URI": f"http://{proxy.address}/container",
        },
    }
    for name, value in variables[source].items():
        monkeypatch.setenv(f"AWS_{name}", str(value))
    proxy.rule = issuer = Issuer(identity)
    spec = jobs.synthetic(storage={"url": url})
    run = launch(spec)
    run.wait_for_step(30)
    identity.write_text("SECRET+identity/2\n")
    issuer.good.clear()

    assert run.finish() == undisturbed(spec)
    written = [run.console().encode(), *run.out.files().values(), store.get(f"{prefix}/index")]
    assert not any(b"SECRET" in text for text in written)

    def refusing(request):
        issuer.good.clear()
        return issuer(request)

    proxy.rule = refusing
    assert "ExpiredToken: *** has expired" in look()
