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
        say_json({"engine": engine, "skills": skills})
        return
    if not skills:
        say(f"{engine} finds no skill. It looks for NAME/SKILL.md in {', '.join(traits.skills_dirs)}.")
        return
    rows = []
    for skill in skills:
        description = f"({skill.problem})" if skill.problem else skill.description
        rows.append((skill.name, skill.path.removeprefix(f"{root}/"), description))
    say("\n".join(table([("Skill", "File", "Description"), *rows])))
