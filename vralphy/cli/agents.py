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
    """With the project's root."""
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
    costs = {"tokens": estimate_tokens(agent.prompt), "listing_tokens": estimate_tokens(agent.name + agent.description)}
    return {key: getattr(agent, key) for key in ("name", "description", "model", "tools", "path")} | costs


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
@click.option("--mission", required=True, help="The one thing that it is for.")
@click.option("--base", metavar="AGENT", help="Start from this agent's prompt, tools and model.")
@click.option("--standards", metavar="FILES", multiple=True, callback=comma_list, help="Files to put in its prompt.")
@click.option("--tools", metavar="A,B", multiple=True, callback=comma_list, help=f"Of {', '.join(agents.TOOLS)}. [all]")
@shared_options
@pass_shared
def create(
    shared: Shared, name: str, mission: str, base: str | None, standards: tuple[str, ...], tools: tuple[str, ...]
) -> None:
    """Write an agent in the engine's own format and folder. --model is the agent's.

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
    model = shared.flags.get("model") or (parent.model if parent.engine == engine else "")
    if (
        model
        and engine in registry.BUILT_IN.keys() - {"claude"}
        and (model in agents.TIERS or (engine == "opencode" and "/" not in model))
    ):
        raise Stop(f"{engine} does not know the model {model}; name it as {engine} does")
    parts = [parent.prompt, f"## Your mission\n{mission.strip()}\nKeep to it, and leave all else as it is."]
    for path in standards:
        if not (source := Path(shared.directory, path)).is_file():
            raise BadFile(path, None, "there is no such file")
        parts.append(f"## Standards, from {path}\n{read_text(source).strip()}")
    tools = tuple(known[tool.lower()] for tool in tools) or parent.tools
    prompt = "\n\n".join(filter(None, parts))
    write_file(
        file,
        agents.render(
            Agent(name=name, prompt=prompt, description=one_line(mission, 300), model=model, tools=tools, engine=engine)
        ),
    )
    agent = agents.read(file, engine)
    if shared.json:
        return say_json(_facts(agent))
    size = f"about {estimate_tokens(prompt):,} tokens of context"
    say(f"Wrote {file.relative_to(root)}: {size}. A task picks it with `agent: {name}`.")
    return say(f"{engine} has no list of tools, so --tools is left out.") if tools and not agent.tools else None


@command.command("list")
@shared_options
@pass_shared
def list_agents(shared: Shared) -> None:
    """List the engine's agents, with the context that each costs.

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
        return say_json({"engine": engine, "agents": [*map(_facts, found)], "problems": problems})
    rows = [(a.name, f"~{estimate_tokens(a.prompt):,}", a.model, a.description) for a in found]
    lines = table([("Agent", "Tokens", "Model", "Mission"), *rows])
    say("\n".join(lines) if found else f"{engine} has no agent; `vralphy agents create` writes one.")
    for problem in problems:
        say(f"Not readable: {problem}", fg="yellow")
    return None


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
        return say_json(facts | ({"prompt": agent.prompt} if show_prompt else {}))
    rows = {
        "Agent": agent.name,
        "Mission": one_line(agent.description, 1000),
        "File": agent.path,
        "Model": agent.model or "the run's",
        "Tools": ", ".join(agent.tools) or "all",
        "Context": f"about {facts['tokens']:,} tokens in use, and {facts['listing_tokens']:,} in the engine's list",
    }
    lines = [f"{label + ':':<9}{text}" for label, text in rows.items()]
    return say("\n".join([*lines, *(["", agent.prompt] if show_prompt else [])]))
