"""Networks and disks of our own, which nothing else sees and which go when we do. Needs root."""

import contextlib
import ctypes
import errno
import os
import subprocess
from collections.abc import Iterable, Iterator
from pathlib import Path

_CLONE_NEWNET = 0x40000000
_libc = ctypes.CDLL(None, use_errno=True)


def obstacle() -> str:
    """Why namespaces cannot be made here, if they cannot."""
    probe = ["unshare", "--net", "--mount", "true"]
    return subprocess.run(probe, capture_output=True, text=True, check=False).stderr.strip()


def _check(result: int) -> None:
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _current_network() -> int:
    return os.open("/proc/thread-self/ns/net", os.O_RDONLY)


@contextlib.contextmanager
def _returning() -> Iterator[None]:
    home = _current_network()
    try:
        yield
    finally:
        _check(_libc.setns(home, _CLONE_NEWNET))
        os.close(home)


class Network:
    """A network namespace for each name, all on one bridge, with no way out."""

    def __init__(self, names: Iterable[str], mtu: int = 1500) -> None:
        self.hosts = {name: f"192.0.2.{i}" for i, name in enumerate(names, start=2)}
        self._namespaces: dict[str, int] = {}
        for name in ("hub", *self.hosts):
            with _returning():
                _check(_libc.unshare(_CLONE_NEWNET))
                self._namespaces[name] = _current_network()

        self._ip("hub", "link add name hub up type bridge", "address add 192.0.2.1/24 dev hub")
        self._ip("hub", "link set lo up")
        for name, host in self.hosts.items():
            namespace = f"/proc/{os.getpid()}/fd/{self._namespaces[name]}"
            peer = f"peer name eth0 mtu {mtu} netns {namespace}"
            self._ip("hub", f"link add name {name} mtu {mtu} up type veth {peer}")
            self._ip(name, f"address add {host}/24 dev eth0", "link set eth0 up", "link set lo up")
            self.heal(name)

    @contextlib.contextmanager
    def inside(self, name: str) -> Iterator[None]:
        """This thread's new sockets and children are on that host, or on the "hub"."""
        with _returning():
            _check(_libc.setns(self._namespaces[name], _CLONE_NEWNET))
            yield

    def cut_off(self, name: str) -> None:
        """Its packets vanish, and neither side is told."""
        self._ip("hub", f"link set dev {name} nomaster")

    def heal(self, name: str) -> None:
        self._ip("hub", f"link set dev {name} master hub")

    def limit(self, megabits: int) -> None:
        """Each host's link then carries that many a second, each way."""
        shape = ["root", "tbf", "rate", f"{megabits}mbit", "burst", "64kb", "latency", "50ms"]
        for name in self.hosts:
            for side, device in ((name, "eth0"), ("hub", name)):
                with self.inside(side):
                    subprocess.run(["tc", "qdisc", "add", "dev", device, *shape], check=True)

    def separate(self, one: str, other: str) -> None:
        """These two lose each other's packets, and still reach all the rest."""
        for name, peer in ((one, other), (other, one)):
            self._ip(name, f"route add blackhole {self.hosts[peer]}")

    def close(self) -> None:
        for namespace in self._namespaces.values():
            os.close(namespace)

    def _ip(self, name: str, *commands: str) -> None:
        with self.inside(name):
            subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


class Disk:
    """A small tmpfs at `path`, for commands that start with `wrapper`. We see it at `view`."""

    def __init__(self, path: Path, megabytes: int) -> None:
        path.mkdir()
        self.path = path
        self._holder = subprocess.Popen(
            ["unshare", "--mount", "--propagation=private", "sh", "-c", "echo && exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._holder.stdout and self._holder.stdout.readline(), "no mount namespace"
        self.wrapper = ["nsenter", f"--target={self._holder.pid}", "--mount"]
        self.view = Path(f"/proc/{self._holder.pid}/root{path}")
        self.run("mount", "-t", "tmpfs", "-o", f"size={megabytes}m", "tmpfs", path)

    def run(self, *command: object) -> None:
        subprocess.run([*self.wrapper, *map(str, command)], check=True)

    def fill(self) -> Path:
        """Returns the file that takes all the room that was left."""
        ballast = self.view / "ballast"
        with ballast.open("ab", buffering=0) as file:
            try:
                while True:
                    file.write(bytes(1 << 20))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise
        return ballast

    def close(self) -> None:
        self._holder.communicate()
