"""The user's commands before and after each task. One that fails is reported, and the run goes on."""

from vralphy.context.run import Run
from vralphy.journal.events import Event, TaskEnded, TaskStarted
from vralphy.journal.store import to_json
from vralphy.process import supervisor
from vralphy.project.layout import Project
from vralphy.text import one_line
from vralphy.units import show_duration


class TaskHooks:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._settings = run.config.hooks
        self._events: dict[tuple[type[Event], str], Event] = {}  # the latest of each kind, by task
        run.recorder.listeners.append(self._note)

    def _note(self, event: Event) -> None:
        if isinstance(event, TaskStarted | TaskEnded):
            self._events[type(event), event.task] = event

    async def before_task(self) -> None:
        await self._call("before_task", self._settings.before_task, TaskStarted)

    async def after_task(self) -> None:
        await self._call("after_task", self._settings.after_task, TaskEnded)

    async def _call(self, name: str, hook: str, kind: type[Event]) -> None:
        run = self._run
        timeout = self._settings.timeout
        event = self._events.pop((kind, run.recorder.task), None)
        if not (event and hook):
            return
        if run.tip.destination.delivers:
            ending, output = await self._run_in(run.project, hook, event)
        else:  # a run on a side branch leaves the user's checkout alone
            async with run.workspaces.lend() as workspace:
                workspace.expect_command(may_commit=True)
                ending, output = await self._run_in(workspace.project, hook, event)
                if head := workspace.take_commands_refs():
                    run.tip.take_commit(head)
        if not ending.ok:
            how = f"gave no answer in {show_duration(timeout)}" if ending.reason == "timeout" else f"exit {ending.code}"
            said = f": {one_line(output[-300:], 300)}" if output.strip() else ""
            run.recorder.notice("task_hook", f"{name} failed ({how}){said}")

    async def _run_in(self, project: Project, hook: str, event: Event) -> tuple[supervisor.Ending, str]:
        env = project.git.user_env | {"VRALPHY_RUN": event.run, "VRALPHY_TASK": event.task}
        stdin = (to_json(event) + "\n").encode()
        command = supervisor.Command(
            argv=["/bin/sh", "-c", hook], cwd=project.root, env=env, timeout=self._settings.timeout, stdin=stdin
        )
        return await supervisor.run(command)
