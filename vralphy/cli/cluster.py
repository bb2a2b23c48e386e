import json
import os
import signal
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import anyio
import click

from vralphy.cli.shared import F, Shared, pass_shared, shared_options, stack
from vralphy.cluster import extra
from vralphy.errors import Exit, Stop
from vralphy.process.task_group import together
from vralphy.project import approval
from vralphy.project.layout import Project
from vralphy.settings import loading
from vralphy.settings.config import Config
from vralphy.settings.values import tls_address
from vralphy.views.output import say, say_json
from vralphy.views.threads import table


@click.group("cluster")
@shared_options
def command() -> None:
    """Set up other machines to run the engine calls and gates of `build --cluster`.

    Whoever holds the keys can run code on every machine of the cluster, yours included.

    \b
    Examples:
      vralphy cluster init ~/.vralphy-keys
      vralphy cluster scheduler tls://0.0.0.0:8786
      vralphy cluster worker tls://big-box:8786 --slots 8
    """
    extra.require()


def _address(ctx: click.Context, _: click.Parameter, value: str) -> str:
    try:
        return ctx.ensure_object(Shared).flags.setdefault("cluster.address", tls_address(value))
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def _at_address(name: str) -> Callable[[F], F]:
    return stack(command.command(name), click.argument("address", callback=_address), shared_options, pass_shared)


def _project(shared: Shared) -> tuple[Project | None, Config]:
    project = None
    with suppress(Stop):  # a worker needs no clone
        project = Project.find(Path(shared.directory))
    return project, approval.load(project, shared.flags) if project else loading.load(None, shared.flags)


def _serve(shared: Shared, server: Callable[[Callable[[str, str], None]], Awaitable[None]]) -> None:
    """Until a signal. The sessions' processes end with this one."""

    def report(event: str, detail: str) -> None:
        if shared.json:
            return say_json({"event": event, "reason" if event == "waiting" else "address": detail})
        text = {"listening": f"listening at {detail}", "joined": f"joined, and listening at {detail}"}
        return say(f"{datetime.now():%H:%M:%S} {text.get(event, f'{detail}; trying again')}")

    async def watch_signals() -> None:
        with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
            number = await anext(signals)
        raise Stop("interrupted" if number == signal.SIGINT else "terminated", 128 + number)

    async def serve() -> None:
        async with together() as group:
            group.start_soon(watch_signals)
            await server(report)
            group.cancel_scope.cancel()

    anyio.run(serve)


@command.command("init")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@shared_options
@pass_shared
def init(shared: Shared, folder: Path) -> None:
    """Make the keys for mutual TLS, in a new folder.

    Example: vralphy cluster init ~/.vralphy-keys
    """
    from vralphy.cluster import keys

    made = keys.create(Path(shared.directory, os.path.expanduser(folder)).resolve()).keys
    if shared.json:
        return say_json({"keys": made})
    say(f"The keys are in {made}. Whoever holds them can run code on every machine of the cluster, yours included.")
    say(f"Copy that folder to each machine, and name it in each one's {loading.user_file()}:\n")
    return say(f"  [cluster]\n  keys = {json.dumps(made, ensure_ascii=False)}")


@_at_address("scheduler")
def scheduler(shared: Shared, address: str) -> None:
    """Run the scheduler, listening at ADDRESS, which is tls://HOST:PORT.

    Example: vralphy cluster scheduler tls://0.0.0.0:8786
    """
    from vralphy.cluster import servers

    _serve(shared, lambda report: servers.run_scheduler(address, _project(shared)[1].cluster, report))


@_at_address("worker")
@click.option("--slots", type=click.IntRange(1, 256), default=4, metavar="N", help="Calls and gates at once. [4]")
@click.option("--name", metavar="NAME", help="For reports. [the host's name]")
@click.option("--port", type=click.IntRange(1, 65535), metavar="N", help="Where the scheduler reaches it. [any]")
def worker(shared: Shared, address: str, slots: int, name: str | None, port: int | None) -> None:
    """Run a worker for the scheduler at ADDRESS. It joins again by itself after losing that.

    Example: vralphy cluster worker tls://big-box:8786 --slots 8
    """
    from vralphy.cluster import relay, servers

    os.environ.update({relay.NAME_VARIABLE: name} if name else {})
    relay.version()  # of the code that is loaded now, whatever is installed later
    _serve(shared, lambda report: servers.run_worker(address, _project(shared)[1].cluster, slots, port, report))


@_at_address("status")
def status(shared: Shared, address: str) -> None:
    """List the workers, with their versions, engines and free slots. Exits 5 if none can be used.

    Example: vralphy cluster status tls://big-box:8786
    """
    from vralphy.cluster.status import workers

    project, config = _project(shared)
    states = anyio.run(workers, config, project)
    if shared.json:
        say_json({"workers": states})
    else:
        rows = [(s.name, s.address, s.version, f"{s.free} of {s.slots}", s.problem or s.logins) for s in states]
        heading = "Worker", "Address", "Version", "Free slots", "Engines"
        say(
            "\n".join(table([heading, *rows]))
            if rows
            else f"No worker; start one with `vralphy cluster worker {address}`"
        )
    sys.exit(Exit.NO_ENGINE if all(state.problem for state in states) else Exit.DONE)
