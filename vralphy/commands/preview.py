"""What `build` would do next, without doing any of it."""

from collections.abc import Mapping
from dataclasses import dataclass

from vralphy.attempt.actors import task_prompt
from vralphy.calls.pool import EngineSlot
from vralphy.calls.prompts import PromptBuilder
from vralphy.engines.protocol import ExecuteOptions
from vralphy.gate import pinning
from vralphy.jobs.assignments import for_task
from vralphy.plan import planned
from vralphy.plan.plan import Plan
from vralphy.project.layout import Project
from vralphy.run.planning import plan_prompt
from vralphy.sandbox.sandbox import Sandbox
from vralphy.settings import loading


@dataclass(frozen=True)
class Preview:
    phase: str | None  # None if there is nothing to do
    task: str | None
    argv: list[str]
    gate: list[str]
    sandbox: bool
    prompt: str


def preview(project: Project, flags: Mapping[str, str]) -> Preview:
    config = loading.load(project.root, flags)
    plan = Plan.of(project).validate()
    slot = EngineSlot.first(config, project.root)
    prompts = PromptBuilder(project)
    sandbox = Sandbox.choose(config)
    options = ExecuteOptions(
        cwd=project.root,
        env={},
        model=slot.model,
        executor=slot.executor,
        max_cost=config.limits.cost,
        confine=sandbox.only_stops_writes,
    )
    argv = [slot.engine.command(), *slot.engine.flags(options)]
    commands = config.gate.commands or pinning.guess(project)
    gate = [*commands.values()]
    changed = planned.changed_specs(project, prompts.specs.all) if plan.tasks else []
    phase = None
    title = None
    prompt = ""
    if changed or not plan.tasks:
        diff = planned.diff(project, prompts.specs.all, changed)
        phase = "plan"
        prompt = prompts.render(plan_prompt(project, commands, spec_diff=diff), slot)
    elif task := plan.next_task():
        assignment = for_task(project, [slot], plan, task)
        phase = "build"
        title = task.title
        prompt = assignment.agent.introduction if assignment.agent else ""
        prompt += prompts.render(task_prompt(assignment, "build.md", tuple(gate)), slot)
        if gate:
            gate += assignment.checks
    return Preview(phase=phase, task=title, argv=argv, gate=gate, sandbox=bool(sandbox.kind), prompt=prompt)
