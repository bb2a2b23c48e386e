"""Runs vralphy without paying for its imports each time.

The server is a Python process that has imported vralphy. For each command it forks, and the child takes on the
command's arguments, folder, environment and streams, and runs vralphy as `python -m vralphy` does. The child is
a process of its own, so it can crash, detach or be signalled like any other.

This file is the server's script too, so it imports nothing from the tests.
"""

import atexit
import gc
import importlib
import json
import os
import pkgutil
import runpy
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, suppress

LANG = "C.UTF-8"
# The cluster needs Dask, which is slow to import and reads the environment. The hooks patch test runners.
_NOT_PRELOADED = ("vralphy.__main__", "vralphy.cluster", "vralphy.cli.cluster", "vralphy.gate.results.hooks")
# These are imported at their first use, so importing vralphy does not bring them in.
_PRELOADED_LIBRARIES = ("anyio._backends._asyncio", "git.cmd", "importlib.metadata", "pathspec", "tomlkit", "yaml")
_MAX_MESSAGE = 1 << 20


def can_imitate(env):
    """Python reads its own variables and the locale only as it starts, so a fork cannot take on other ones."""
    return env.get("LANG") == LANG and not any(name.startswith(("PYTHON", "LC_")) for name in env)


class ForkServer:
    """The client's side. The server starts at the first command, and runs one command at a time."""

    def __init__(self):
        self._lock = threading.Lock()
        self._channel = None
        self._server = None
        atexit.register(self._stop)

    def _start(self):
        self._channel, remote = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with remote:
            self._server = subprocess.Popen(
                [sys.executable, "-P", __file__, str(remote.fileno())],
                cwd="/",
                # GitPython runs git as it is imported.
                env={"LANG": LANG, "HOME": "/nonexistent", "PATH": os.path.dirname(shutil.which("git"))},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[remote.fileno()],
            )

    def _stop(self):
        if self._server:
            self._channel.close()
            self._server.kill()
            self._server.wait()
            self._server = None

    def run(self, args, *, cwd, env, stdin, timeout):
        """Like `subprocess.run` with captured text."""
        with self._lock, ExitStack() as stack:
            if not self._server:
                self._start()
            source = stack.enter_context(tempfile.TemporaryFile())
            source.write(stdin.encode())
            source.seek(0)
            stdout, stderr = stack.enter_context(_Pipe()), stack.enter_context(_Pipe())
            request = {"args": [os.fspath(arg) for arg in args], "cwd": os.fspath(cwd), "env": env}
            streams = [source.fileno(), stdout.write_end, stderr.write_end]
            socket.send_fds(self._channel, [json.dumps(request, default=os.fspath).encode()], streams)
            stdout.close_write_end()
            stderr.close_write_end()
            code = self._wait(args, [stdout, stderr], timeout)
            return subprocess.CompletedProcess(args, code, stdout.text, stderr.text)

    def _wait(self, args, pipes, timeout):
        """Read until the child has exited and its output has ended. Gives its exit code."""
        deadline = time.monotonic() + timeout
        pid, code = None, None
        try:
            pid = self._receive()
            while code is None or pipes:
                sources = [*pipes, self._channel] if code is None else pipes
                ready = select.select(sources, [], [], max(deadline - time.monotonic(), 0))[0]
                if not ready or time.monotonic() > deadline:
                    raise subprocess.TimeoutExpired(args, timeout)
                if self._channel in ready:
                    code = self._receive()
                pipes = [pipe for pipe in pipes if pipe not in ready or pipe.read()]
        except BaseException:
            if pid and code is None:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            self._stop()  # or the next command would get this one's exit code
            raise
        return code

    def _receive(self):
        message = self._channel.recv(_MAX_MESSAGE)
        assert message, "the fork server has ended; its error is in the captured stderr"
        return int(message)


class _Pipe:
    def __enter__(self):
        self._read_end, self.write_end = os.pipe()
        self._data = bytearray()
        return self

    def __exit__(self, *_):
        os.close(self._read_end)
        self.close_write_end()

    def close_write_end(self):
        if self.write_end is not None:
            os.close(self.write_end)
            self.write_end = None

    def fileno(self):
        return self._read_end

    def read(self):
        """False at the end of the output."""
        block = os.read(self._read_end, 1 << 16)
        self._data += block
        return bool(block)

    @property
    def text(self):
        """With the line ends that `subprocess` gives in text mode."""
        return self._data.decode().replace("\r\n", "\n").replace("\r", "\n")


def _preload(name):
    """A module that cannot be imported is left for the command that needs it, which then shows the error."""
    if name.startswith(_NOT_PRELOADED):
        return
    with suppress(Exception):
        module = importlib.import_module(name)
        if name.startswith("vralphy"):
            for inner in pkgutil.iter_modules(getattr(module, "__path__", ()), f"{name}."):
                _preload(inner.name)


def _serve(channel):
    """Returns only in a child, with the request and the streams of its command."""
    while True:
        message, streams, _, _ = socket.recv_fds(channel, _MAX_MESSAGE, 3)
        if not message:
            sys.exit()
        pid = os.fork()
        if pid == 0:
            return json.loads(message), streams
        for stream in streams:
            os.close(stream)
        channel.send(b"%d" % pid)
        _, status = os.waitpid(pid, 0)
        channel.send(b"%d" % os.waitstatus_to_exitcode(status))


def _take_streams(streams):
    """The server's stream objects remember what kind of file they were opened on, so they are made anew."""
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        os.dup2(streams[number], number)
        os.close(streams[number])
        old = getattr(sys, name)
        mode = "r" if name == "stdin" else "w"
        buffering = 1 if name == "stderr" else -1
        new = os.fdopen(number, mode, buffering, old.encoding, old.errors, newline="\n", closefd=False)
        setattr(sys, name, new)
        setattr(sys, f"__{name}__", new)


def _renew_mark():
    """vralphy draws the mark of its processes at import. Runs that shared one would end each other's processes."""
    old = sys.modules["vralphy.process.supervisor"].MARK
    new = f"VRALPHY_MARK_{os.urandom(8).hex()}"
    for name, module in sys.modules.items():
        if name.startswith("vralphy") and vars(module).get("MARK") == old:
            module.MARK = new


def _exit_quickly(code):
    """Exit as Python does, but without freeing each object, which would copy all the server's pages."""
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(code)


def main():
    for name in ("vralphy", *_PRELOADED_LIBRARIES):
        _preload(name)
    with suppress(Exception):
        sys.modules[
            "vralphy.prose.syntax.parser"
        ]._lark()  # it keeps the tables of the grammar, which are slow to build
    gc.freeze()  # a collection in a child would write to, and so copy, every page
    with socket.socket(fileno=int(sys.argv[1])) as channel:
        request, streams = _serve(channel)
    _take_streams(streams)
    os.chdir(request["cwd"])
    os.environ.clear()
    os.environ.update(request["env"])
    time.tzset()
    tempfile.tempdir = None
    _renew_mark()
    sys.argv[1:] = request["args"]
    try:
        runpy.run_module("vralphy", run_name="__main__", alter_sys=True)
    except SystemExit as stop:
        if isinstance(stop.code, int):
            _exit_quickly(stop.code)
        raise


if __name__ == "__main__":
    main()
