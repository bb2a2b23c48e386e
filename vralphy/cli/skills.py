import click

from vralphy.cli.agents import chosen_engine
from vralphy.cli.shared import Shared, pass_shared, shared_options
from vralphy.engines.skills import installed
from vralphy.views.output import say, say_json
from vralphy.views.threads import table


@click.command("skills")
@shared_options
@pass_shared
def command(shared: Shared) -> None:
    """List the skills that the engine will find in the project and in your home folder.

    \b
    Example:
      vralphy skills --engine codex
    """
    root, engine, traits = chosen_engine(shared)
    skills = installed(root, traits)
    if shared.json:
        return say_json({"engine": engine, "skills": skills})
    if not skills:
        return say(f"{engine} finds no skill. It looks for NAME/SKILL.md in {', '.join(traits.skills_dirs)}.")
    rows = [(s.name, s.path.removeprefix(f"{root}/"), f"({s.problem})" if s.problem else s.description) for s in skills]
    return say("\n".join(table([("Skill", "File", "Description"), *rows])))
