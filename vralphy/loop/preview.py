"""What `build` would do next, without doing any of it."""

from collections.abc import Mapping
from dataclasses import dataclass

from vralphy.engines.protocol import ExecuteOptions
from vralphy.files import read_exact, read_text
from vralphy.loop.briefing import Briefing
from vralphy.loop.build import assignment_for
from vralphy.loop.confinement import Confinement
from vralphy.loop.roster import Seat
from vralphy.project import config as configuration
from vralphy.project.guide import commands_in
from vralphy.project.layout import GUIDE, PLAN, Project
from vralphy.project.plan import Plan


@dataclass(frozen=True)
class Preview:
    phase: str | None  # None if there is nothing to do
    task: str | None
    argv: list[str]
    gate: list[str]
    sandbox: bool
    prompt: str


def preview(project: Project, flags: Mapping[str, str]) -> Preview:
    config = configuration.load(project.root, flags)
    plan = Plan(read_exact(project.root / PLAN)).validate()
    seat, briefing = Seat.first(config, project.root), Briefing(project)
    confinement = Confinement.choose(project, config)
    options = ExecuteOptions(
        cwd=project.root,
        env={},
        model=seat.model,
        executor=seat.executor,
        max_cost=config.limits.cost,
        confine=bool(confinement.obstacle),
    )
    argv = [seat.engine.command(), *seat.engine.flags(options)]
    gate = [*(config.gate.commands or commands_in(read_text(project.root / GUIDE))).values()]
    phase, title, prompt = None, None, ""
    if not plan.tasks:
        phase, prompt = "plan", briefing.general("plan.md", seat, gate, pass_number=1, error=None)
    elif task := plan.next_task():
        assignment = assignment_for(project, [seat], plan, task)
        gate += assignment.checks if gate else ()
        phase, title = "build", task.title
        prompt = assignment.agent.introduction if assignment.agent else ""
        prompt += briefing.for_task("build.md", seat, gate, task, assignment.source)
    return Preview(phase, title, argv, gate, bool(confinement.sandbox), prompt)
