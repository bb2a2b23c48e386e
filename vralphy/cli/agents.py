import re
from pathlib import Path

import click

from vralphy.cli.reading import find_project
from vralphy.cli.shared import Shared, comma_list, pass_shared, shared_options
from vralphy.engines import agents, registry
from vralphy.engines.adapter import Traits
from vralphy.engines.agents import Agent, estimate_tokens
from vralphy.errors import BadFile, Stop
from vralphy.files import read_text, write_file
from vralphy.settings import loading
from vralphy.text import one_line
from vralphy.views.output import say, say_json
from vralphy.views.threads import table


def chosen_engine(shared: Shared) -> tuple[Path, str, Traits]:
    """Return the project's root, and the name and traits of the engine that a run would use."""
    root = find_project(shared).root
    config = loading.load(root, shared.flags)
    name = registry.chosen_name(config)
    return root, name, registry.load(name, config, root).traits


def _find(shared: Shared, name: str) -> Agent:
    root, engine, traits = chosen_engine(shared)
    if agent := agents.find(root, name, [(engine, traits), *registry.BUILT_IN_TRAITS]):
        return agent
    raise Stop(f"there is no agent {name}; see `vralphy agents list`")


def _facts(agent: Agent) -> dict[str, object]:
    """Return what --json prints about an agent."""
    return {
        "name": agent.name,
        "description": agent.description,
        "model": agent.model,
        "tools": agent.tools,
        "path": agent.path,
        "tokens": estimate_tokens(agent.prompt),
        "listing_tokens": estimate_tokens(agent.name + agent.description),
    }


def _check_model(engine: str, model: str) -> None:
    """Refuse a model name that this built-in engine would not understand."""
    if not model or engine == "claude" or engine not in registry.BUILT_IN:
        return
    lacks_provider = engine == "opencode" and "/" not in model
    if model in agents.TIERS or lacks_provider:
        raise Stop(f"{engine} does not know the model {model}; name it as {engine} does")


@click.group("agents")
@shared_options
def command() -> None:
    """Create and list small, focused agents. A task picks one with `agent: NAME`.

    \b
    Example:
      vralphy agents list
    """


@command.command("create")
@click.argument("name")
@click.option("--mission", required=True, help="The one job that the agent is for.")
@click.option("--base", metavar="AGENT", help="Start from this agent's prompt, tools and model.")
@click.option("--standards", metavar="FILES", multiple=True, callback=comma_list, help="Files to put in its prompt.")
@click.option("--tools", metavar="A,B", multiple=True, callback=comma_list, help=f"Of {', '.join(agents.TOOLS)}. [all]")
@shared_options
@pass_shared
def create(
    shared: Shared, name: str, mission: str, base: str | None, standards: tuple[str, ...], tools: tuple[str, ...]
) -> None:
    """Write an agent in the engine's own format and folder. --model sets its model.

    \b
    Example:
      vralphy agents create migrator --mission "Write reversible migrations" --standards docs/sql.md
    """
    known = {tool.lower(): tool for tool in agents.TOOLS}
    if not re.fullmatch(r"[a-z][a-z0-9_-]{0,63}", name):
        raise click.UsageError("NAME takes small letters, digits, - and _, such as api-tester")
    if not mission.strip():
        raise click.UsageError("the mission is empty")
    if unknown := [tool for tool in tools if tool.lower() not in known]:
        raise click.UsageError(f"there is no tool {unknown[0]}; choose from {', '.join(agents.TOOLS)}")
    root, engine, traits = chosen_engine(shared)
    file = root / traits.agents_dirs[0] / f"{name}{agents.suffix(engine)}"
    if file.exists():
        raise Stop(f"{file} exists already; edit it, or choose another name")
    parent = _find(shared, base) if base else Agent("")
    inherited_model = parent.model if parent.engine == engine else ""
    model = shared.flags.get("model") or inherited_model
    _check_model(engine, model)
    parts = [parent.prompt, f"## Your mission\n{mission.strip()}\nKeep to it, and leave all else as it is."]
    for path in standards:
        source = Path(shared.directory, path)
        if not source.is_file():
            raise BadFile(path, None, "there is no such file")
        parts.append(f"## Standards, from {path}\n{read_text(source).strip()}")
    tools = tuple(known[tool.lower()] for tool in tools) or parent.tools
    prompt = "\n\n".join(filter(None, parts))
    description = one_line(mission, 300)
    draft = Agent(name=name, prompt=prompt, description=description, model=model, tools=tools, engine=engine)
    write_file(file, agents.render(draft))
    agent = agents.read(file, engine)
    if shared.json:
        say_json(_facts(agent))
        return
    size = f"about {estimate_tokens(prompt):,} tokens of context"
    say(f"Wrote {file.relative_to(root)}: {size}. A task picks it with `agent: {name}`.")
    if tools and not agent.tools:
        say(f"{engine} has no list of tools, so --tools is left out.")


@command.command("list")
@shared_options
@pass_shared
def list_agents(shared: Shared) -> None:
    """List the engine's agents, with the size of each prompt in tokens.

    \b
    Example:
      vralphy agents list --engine opencode
    """
    root, engine, traits = chosen_engine(shared)
    found = []
    problems = []
    for file in agents.files(root, engine, traits):
        try:
            found.append(agents.read(file, engine))
        except BadFile as error:
            problems.append(str(error))
    if shared.json:
        say_json({"engine": engine, "agents": [*map(_facts, found)], "problems": problems})
        return
    rows = [(agent.name, f"~{estimate_tokens(agent.prompt):,}", agent.model, agent.description) for agent in found]
    lines = table([("Agent", "Tokens", "Model", "Mission"), *rows])
    say("\n".join(lines) if found else f"{engine} has no agent; `vralphy agents create` writes one.")
    for problem in problems:
        say(f"Not readable: {problem}", fg="yellow")


@command.command("show")
@click.argument("name")
@click.option("--show-prompt", is_flag=True, help="Print its prompt too.")
@shared_options
@pass_shared
def show(shared: Shared, name: str, show_prompt: bool) -> None:
    """Show one agent.

    \b
    Example:
      vralphy agents show migrator --show-prompt
    """
    agent = _find(shared, name)
    facts = _facts(agent)
    if shared.json:
        if show_prompt:
            facts["prompt"] = agent.prompt
        say_json(facts)
        return
    rows = {
        "Agent": agent.name,
        "Mission": one_line(agent.description, 1000),
        "File": agent.path,
        "Model": agent.model or "the run's",
        "Tools": ", ".join(agent.tools) or "all",
        "Context": f"about {facts['tokens']:,} tokens in use, and {facts['listing_tokens']:,} in the engine's list",
    }
    lines = [f"{label + ':':<9}{text}" for label, text in rows.items()]
    if show_prompt:
        lines += ["", agent.prompt]
    say("\n".join(lines))
