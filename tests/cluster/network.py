"""Machines for a cluster. Each has a network namespace of its own, and cannot see the others' folders."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import psutil

from tests.harness import VRALPHY, Scratch, wait_for

ADDRESS = "tls://10.9.0.1:8786"
LEASE = 6
_NAMES = "scheduler", "user", "a", "b"
_IP, _NSENTER, _ENV = map(shutil.which, ("ip", "nsenter", "env"))


class Machine(Scratch):
    def __init__(self, folder):
        super().__init__(folder)
        self.name, self.process = folder.name, None
        hide = "".join(f"mount -t tmpfs none ../{name} && " for name in _NAMES if name != self.name)
        argv = ["unshare", "-n", "-m", "sh", "-c", f"{hide}ip link set lo up && echo up && exec cat"]
        self._holder = subprocess.Popen(argv, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._holder.stdout.readline() == b"up\n"
        self.pid = str(self._holder.pid)
        self.inside = [_NSENTER, "-t", self.pid, "-n", "-m", _ENV, "-C", str(self.root)]
        self.vralphy = [*self.inside, *VRALPHY]
        self.env |= {"VRALPHY_CLUSTER_KEYS": str(self.home / "keys"), "VRALPHY_CLUSTER_LEASE": f"{LEASE}s"}
        self.env["VRALPHY_SANDBOX_WRITABLE"] = str(self.log)

    def ip(self, command):
        subprocess.run([*self.inside, _IP, *command.split()], check=True)

    def serve(self, *args, until):
        """Start a server, and wait for it to say that."""
        with (self.log / "server").open("w") as output:
            self.process = self.start("cluster", *args, stdout=output)
        wait_for(lambda: until in self.logged("server") or self.process.poll() is not None)
        assert self.process.poll() is None, self.logged("server")
        return self

    def join(self, slots=2):
        return self.serve("worker", ADDRESS, f"--slots={slots}", f"--name={self.name}", until="joined")

    def dask(self, *args):
        """Dask's own command, with the keys."""
        keys = self.home / "keys"
        tls = [f"--tls-ca-file={keys}/ca.pem", f"--tls-cert={keys}/cert.pem", f"--tls-key={keys}/key.pem"]
        argv = [*self.inside, Path(sys.executable).with_name("dask"), *args, *tls, "--dashboard-address=127.0.0.1:0"]
        with (self.log / "server").open("w") as output:
            self.started.append(subprocess.Popen(argv, env=self.env, stdout=output, stderr=output))

    @property
    def hanging(self):
        """The pid of a script that has reached `hang`."""
        return self.logged("hanging").strip()

    @property
    def processes(self):
        found = psutil.process_iter(["environ", "cmdline"])
        return [p.info["cmdline"] for p in found if (p.info["environ"] or {}).get("HOME") == str(self.home)]

    @property
    def listening(self):
        rows = subprocess.run([*self.inside, shutil.which("ss"), "-Hltn"], capture_output=True, text=True).stdout
        return [row.split()[3] for row in rows.splitlines()]

    def holds(self, text):
        """Whether the text is in any of its files or git objects."""
        for objects in self.home.rglob(".git/objects"):
            if text in self.git(f"--git-dir={objects.parent}", "cat-file", "--batch-all-objects", "--batch"):
                return True
        return any(
            f.is_file() and text.encode() in f.read_bytes() for f in self.folder.rglob("*") if not f.is_symlink()
        )

    def close(self):
        super().close()
        self._holder.communicate()


class Network:
    """The user's machine has the project and no engine. The workers `a` and `b` have the engine and no project."""

    def __init__(self, folder):
        for name in _NAMES:
            (folder / name).mkdir()
        self.machines = self.scheduler, self.user, self.a, self.b = [Machine(folder / name) for name in _NAMES]
        self.workers = self.a, self.b
        for command in ("link add hub type bridge", "address add 10.9.0.1/24 dev hub", "link set hub up"):
            self.scheduler.ip(command)
        for number, machine in enumerate(self.machines[1:], 2):
            self.scheduler.ip(f"link add to-{machine.name} type veth peer name cable netns {machine.pid}")
            self.scheduler.ip(f"link set to-{machine.name} master hub up")
            machine.ip(f"address add 10.9.0.{number}/24 dev cable")
            machine.ip("link set cable up")
        (self.user.bin / "stand-in").unlink()
        self.user.run("cluster", "init", str(self.user.home / "keys"))
        for machine in (self.scheduler, *self.workers):
            shutil.copytree(self.user.home / "keys", machine.home / "keys")

    def start(self, *workers, slots=2):
        self.scheduler.serve("scheduler", ADDRESS, until="listening")
        for worker in workers:
            worker.join(slots)
        return self

    def plug(self, machine, *, is_in):
        self.scheduler.ip(f"link set to-{machine.name} {'master hub' if is_in else 'nomaster'}")

    def engine(self, default):
        for worker in self.workers:
            worker.engine(default=default)

    def build(self, *args, **options):
        return self.user.run("build", "--json", "--cluster", ADDRESS, *args, **options)

    def start_build(self, *args):
        with (self.user.log / "events").open("w") as output:
            return self.user.start("build", "--json", "--cluster", ADDRESS, *args, stdout=output)

    def events(self, name):
        """Of the build that was started last."""
        lines = self.user.logged("events").split("\n")[:-1]
        return [event for event in map(json.loads, lines) if event["event"] == name]

    @property
    def calls(self):
        return sorted(self.a.calls + self.b.calls)

    def close(self):
        for machine in self.machines:
            machine.close()
