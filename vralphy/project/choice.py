"""Choosing the gate's commands from the guide, the project's own notes for agents, and its files."""

import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from vralphy.errors import BadFile, Stop
from vralphy.files import read_text
from vralphy.project import guide
from vralphy.project.coverage import missed, runs_tests
from vralphy.project.detect import Facts
from vralphy.project.guide import TEST_CURE, Mention
from vralphy.project.layout import GUIDE, MANIFESTS
from vralphy.project.python_stack import environments
from vralphy.project.stacks import is_fit
from vralphy.text import listing

_NOTES = ("AGENTS.md", "CLAUDE.md")


def choose(facts: Facts) -> dict[str, str]:
    """The commands, with no test if none is known. Raises Stop with the candidates, rather than give a part."""
    manifests = facts.scripts.manifests
    own = guide.mentions(read_text(manifests.root / GUIDE), manifests.root)
    if own["test"]:
        tests = guide.preferred(own["test"])
        return guide.as_gate(guide.chosen(own) | {"test": _whole(facts, GUIDE, tests)})
    commands, test = dict(facts.commands), ""
    for name in _NOTES:
        found = guide.mentions(manifests.text(".", name), manifests.root)
        found = {role: [m for m in found[role] if is_fit(facts.scripts, m.command)] for role in found}
        # Notes name many commands in passing. One that the files confirm goes first.
        for role, usual in facts.commands.items():
            steps = facts.scripts.trace(usual).steps
            found[role] = [m for m in found[role] if not _needs_activation(facts, m.command)]
            found[role] = [m for m in found[role] if facts.scripts.trace(m.command).steps == steps] or found[role]
        if not test:
            commands |= guide.chosen(found)
            test = _whole(facts, name, found["test"]) if found["test"] else ""
    if not test and (rivals := facts.rivals()):
        raise Stop(f"the tests could be {guide.either(rivals)}; {TEST_CURE}")
    return guide.as_gate(commands | guide.chosen(own) | ({"test": test} if test else {}))


def _needs_activation(facts: Facts, command: str) -> bool:
    """Whether notes take for granted that the project's environment is on PATH. The detected commands do not."""
    bare = re.match(r"(python3?|pytest|ruff|mypy|vitest|jest|eslint|tsc)\b", command)
    return bool(bare and (not shutil.which(bare[0]) or any(stack.venv for stack in facts.stacks)))


def _whole(facts: Facts, file: str, tests: list[Mention]) -> str:
    """The mention that runs the whole suite. One that cannot be followed needs a label, such as "Test:"."""
    scripts, usual = facts.scripts, facts.commands.get("test", "")
    known = [mention for mention in tests if usual and runs_tests(scripts, mention.command)]
    if whole := [mention for mention in known if not missed(scripts, mention.command, usual)]:
        return min((mention.command for mention in guide.preferred(whole)), key=len)
    only = guide.plainest(tests)
    is_known = any(mention.command == only for mention in known)
    if only and not is_known and (not usual or any(mention.labelled for mention in tests)):
        return only
    options = [usual, *facts.rivals(), *(mention.command for mention in tests)]
    problem = f"the tests could be {guide.either(options)}"
    if is_known:
        step = missed(scripts, only, usual)[0]
        where = "" if step.folder == "." else f" in {step.folder}/"
        problem = f"`{only}` may not run all that `{step.text}` does{where}, so {problem}"
    raise BadFile(file, tests[0].line, f"{problem}; {TEST_CURE}")


def left_out(facts: Facts, commands: Mapping[str, str]) -> str:
    """The scripts and the test runs that these commands are not seen to start."""
    gate = " && ".join(f"({command})" for command in commands.values())
    reached, places = facts.scripts.trace(gate).scripts, dict[str, list[str]]()
    for script in facts.scripts.bodies:
        is_hook = script.name.startswith(("pre", "post")) and any(
            script._replace(name=script.name.removeprefix(start)) in reached for start in ("pre", "post")
        )
        if script not in reached and not is_hook:
            place = script.tool if script.folder == "." else f"{script.tool} in {script.folder}/"
            places.setdefault(place, []).append(script.name)
    words = re.findall(r"[\w.:-]+", " ".join(step.text for step in facts.scripts.trace(gate).steps))
    for tool, names in environments(facts.scripts.manifests).items():
        if rest := [name for name in names if tool not in words or name not in words]:
            places[tool] = rest
    for step in missed(facts.scripts, gate, facts.chain("test")):
        places.setdefault("tests" if step.folder == "." else f"tests in {step.folder}/", []).append(f"`{step.text}`")
    if aside := facts.scripts.manifests.aside(path for path in facts.files if Path(path).name in MANIFESTS):
        places["other manifests"] = list(aside)
    return "; ".join(f"{listing(names, len(names))} ({place})" for place, names in places.items())
