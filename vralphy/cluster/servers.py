"""Running Dask's scheduler and workers with mutual TLS. Their HTTP ports serve no pages, and only on loopback."""

import asyncio
import errno
import logging
import ssl
import warnings
from collections.abc import Callable
from typing import Any

import dask
from distributed import Scheduler, Security, Worker
from distributed.comm.core import FatalCommClosedError, connect

from vralphy.errors import Exit, Stop
from vralphy.settings.config import ClusterConfig
from vralphy.text import one_line

_PAUSE = 2.0
_NO_HTTP: dict[str, Any] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}  # Dask opens the port anyway
_SETTINGS = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "500ms",
    "distributed.comm.timeouts.connect": "10s",
}
Say = Callable[[str, str], None]  # what has happened, and an address or a reason


def security(settings: ClusterConfig) -> Security:
    """Return Dask's TLS settings. This also silences Dask, whose log and warnings would garble the live view."""
    if not settings.keys:
        raise Stop("a cluster needs keys; make them with `vralphy cluster init DIR`, and set cluster.keys to DIR")
    authority, certificate, key = map(str, settings.key_files)
    try:
        ssl.create_default_context(cafile=authority).load_cert_chain(certificate, key, password="")
    except OSError as error:
        names = ", ".join(file.name for file in settings.key_files)
        raise Stop(f"cluster.keys names {settings.keys}, but its {names} cannot be used: {error.strerror}") from None
    dask.config.set(_SETTINGS)
    logging.disable()
    warnings.filterwarnings("ignore", module="distributed")
    roles = ("client", "scheduler", "worker")
    files = {f"tls_{role}_{part}": file for role in roles for part, file in (("cert", certificate), ("key", key))}
    return Security(require_encryption=True, tls_ca_file=authority, **files)


def has_other_keys(error: BaseException) -> bool:
    """Whether a connection failed because the two sides have different TLS keys."""
    if isinstance(error, FatalCommClosedError):
        return True
    return bool(error.__cause__ and has_other_keys(error.__cause__))


def why_unreachable(address: str, error: BaseException) -> str:
    if has_other_keys(error):
        return f"the scheduler at {address} has another certificate; copy its folder of keys to this machine"
    cause = error.__cause__ or error
    reason = one_line(str(cause).rpartition(">: ")[2], 200) or "no answer; is it running, and its port open?"
    return f"the scheduler at {address} cannot be reached: {reason}"


async def run_scheduler(address: str, settings: ClusterConfig, say: Say) -> None:
    host, _, port = address.removeprefix("tls://").rpartition(":")
    options = {"host": host, "port": int(port), "protocol": "tls", "security": security(settings)}
    try:
        scheduler = await Scheduler(**options, **_NO_HTTP)  # type: ignore[arg-type]
    except RuntimeError as error:
        raise Stop(f"cannot listen at {address}: {error.__cause__ or error}") from None
    say("listening", f"tls://{host}:{scheduler.port}")
    await scheduler.finished()


async def run_worker(address: str, settings: ClusterConfig, slots: int, port: int | None, say: Say) -> None:
    """A Dask worker ends for good when it loses its scheduler, so this starts one after another."""
    keys = security(settings)
    problem = ""
    while True:
        try:
            # Connect once by hand to see any error, since Dask's Worker would retry in silence.
            trial = await connect(address, timeout=_PAUSE * 2, **keys.get_connection_args("worker"))
            # Listen only on the interface that reaches the scheduler. By default, Dask listens on all of them.
            host = trial.local_address.removeprefix("tls://").rpartition(":")[0]
            await trial.close()
            options: dict[str, Any] = {"nthreads": slots, "port": port, "memory_limit": 0, "death_timeout": 30}
            worker = await Worker(address, host=host, security=keys, **options, **_NO_HTTP)
        except (OSError, RuntimeError) as error:
            if has_other_keys(error):
                raise Stop(why_unreachable(address, error), Exit.NO_ENGINE) from None
            cause = error.__cause__
            if isinstance(cause, OSError) and cause.errno in (errno.EADDRINUSE, errno.EACCES):
                raise Stop(f"cannot listen at port {port}: {cause.strerror}") from None
            if not problem:
                problem = why_unreachable(address, error)
                say("waiting", problem)
        else:
            say("joined", worker.address)
            await worker.finished()
            problem = f"lost the scheduler at {address}"
            say("waiting", problem)
        await asyncio.sleep(_PAUSE)
