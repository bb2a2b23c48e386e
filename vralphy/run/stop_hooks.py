"""The user's own reasons to stop a run, checked at an interval."""

from typing import NoReturn

from vralphy.context.run import Run
from vralphy.errors import Exit, Stop
from vralphy.process import supervisor
from vralphy.repo.git import environment
from vralphy.text import one_line
from vralphy.units import show_duration


async def watch(run: Run) -> NoReturn:
    """Raises Stop once a hook fails."""
    settings = run.config.threads
    timeout = run.config.gate.timeout
    root = run.project.root
    env = environment() | {"VRALPHY_RUN": run.recorder.run}
    while True:
        for hook in settings.stop_hooks:
            command = supervisor.Command(argv=["/bin/sh", "-c", hook], cwd=root, env=env, timeout=timeout)
            ending, output = await supervisor.run(command)
            if not ending.ok:
                if ending.reason == "timeout":
                    status = f"no answer in {show_duration(timeout)}"
                else:
                    status = f"exit {ending.code}"
                reason = one_line(output[-1000:], 1000) or status
                raise Stop(f"{reason} (from the stop hook `{one_line(hook)}`)", Exit.LIMIT)
        await run.recorder.clock.sleep(settings.stop_interval)
