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
from vralphy.settings.config import ClusterConfig, Config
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
    # Each subcommand checks for Dask itself. Click runs this function first, so a check here would block their --help.


def _address(ctx: click.Context, _: click.Parameter, value: str) -> str:
    try:
        return ctx.ensure_object(Shared).flags.setdefault("cluster.address", tls_address(value))
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def _command_with_address(name: str) -> Callable[[F], F]:
    return stack(command.command(name), click.argument("address", callback=_address), shared_options, pass_shared)


def _project_and_config(shared: Shared) -> tuple[Project | None, Config]:
    project = None
    with suppress(Stop):  # These commands also work outside a repository.
        project = Project.find(Path(shared.directory))
    config = approval.load(project, shared.flags) if project else loading.load(None, shared.flags)
    return project, config


def _cluster_config(shared: Shared) -> ClusterConfig:
    _, config = _project_and_config(shared)
    return config.cluster


def _serve(shared: Shared, server: Callable[[Callable[[str, str], None]], Awaitable[None]]) -> None:
    """Run the server until it returns, or until SIGINT or SIGTERM arrives."""

    def report(event: str, detail: str) -> None:
        if shared.json:
            key = "reason" if event == "waiting" else "address"
            say_json({"event": event, key: detail})
            return
        if event == "listening":
            text = f"listening at {detail}"
        elif event == "joined":
            text = f"joined, and listening at {detail}"
        else:
            text = f"{detail}; trying again"
        say(f"{datetime.now():%H:%M:%S} {text}")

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
    extra.require()
    from vralphy.cluster import keys

    folder = Path(shared.directory, os.path.expanduser(folder)).resolve()
    made = keys.create(folder).keys
    if shared.json:
        say_json({"keys": made})
        return
    say(f"The keys are in {made}. Whoever holds them can run code on every machine of the cluster, yours included.")
    say(f"Copy that folder to each machine, and name it in each one's {loading.user_file()}:\n")
    say(f"  [cluster]\n  keys = {json.dumps(made, ensure_ascii=False)}")


@_command_with_address("scheduler")
def scheduler(shared: Shared, address: str) -> None:
    """Run the scheduler, listening at ADDRESS, which is tls://HOST:PORT.

    Example: vralphy cluster scheduler tls://0.0.0.0:8786
    """
    extra.require()
    from vralphy.cluster import servers

    _serve(shared, lambda report: servers.run_scheduler(address, _cluster_config(shared), report))


@_command_with_address("worker")
@click.option("--slots", type=click.IntRange(1, 256), default=4, metavar="N", help="Calls and gates at once. [4]")
@click.option("--name", metavar="NAME", help="Its name in reports. [the host's name]")
@click.option("--port", type=click.IntRange(1, 65535), metavar="N", help="Where the scheduler reaches it. [any]")
def worker(shared: Shared, address: str, slots: int, name: str | None, port: int | None) -> None:
    """Run a worker for the scheduler at ADDRESS. It reconnects if it loses the connection.

    Example: vralphy cluster worker tls://big-box:8786 --slots 8
    """
    extra.require()
    from vralphy.cluster import relay, servers

    if name:
        os.environ[relay.NAME_VARIABLE] = name
    relay.version()  # Cache it now, so that it describes the loaded code even if vralphy is upgraded later.
    _serve(shared, lambda report: servers.run_worker(address, _cluster_config(shared), slots, port, report))


@_command_with_address("status")
def status(shared: Shared, address: str) -> None:
    """List the workers, with their versions, engines and free slots. Exits 5 if none can be used.

    Example: vralphy cluster status tls://big-box:8786
    """
    extra.require()
    from vralphy.cluster.status import workers

    project, config = _project_and_config(shared)
    states = anyio.run(workers, config, project)
    if shared.json:
        say_json({"workers": states})
    elif states:
        heading = "Worker", "Address", "Version", "Free slots", "Engines"
        rows = [
            (state.name, state.address, state.version, f"{state.free} of {state.slots}", state.problem or state.logins)
            for state in states
        ]
        say("\n".join(table([heading, *rows])))
    else:
        say(f"No worker; start one with `vralphy cluster worker {address}`")
    sys.exit(Exit.NO_ENGINE if all(state.problem for state in states) else Exit.DONE)
