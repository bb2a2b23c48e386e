"""Finding the task lists that other tools keep in a project."""

import re
import shlex
from contextlib import suppress

from vralphy.errors import BadFile
from vralphy.files import read_exact
from vralphy.importing import task_files
from vralphy.paths import CONFIG, IMPORTED
from vralphy.plan.line import OPEN
from vralphy.plan.plan import Plan
from vralphy.project.layout import Project
from vralphy.repo import kinds
from vralphy.text import count

_NAMES = "tasks.md", "todo.md", "prd.json", "tasks.json"
_ASIDE = re.compile(r"(^|/)(archived?|templates?|examples?|fixtures?|commands|prompts|\.vscode|\.specify)/")
_MAX_READ = 50
_MAX_NAMED = 5


def hints(project: Project) -> list[str]:
    """One line for each file that has open tasks, with the way to use it."""
    options = "-z", "--cached", "--others", "--exclude-standard", "--", *(f":(icase,glob)**/{n}" for n in _NAMES)
    paths = project.git.paths("-C", str(project.root), "ls-files", *options)
    paths = [p for p in paths if p != project.plan and not (_ASIDE.search(p) or kinds.in_dependency_folder(p))]
    hints = (_hint(project, path) for path in paths[:_MAX_READ])
    return [hint for hint in hints if hint][:_MAX_NAMED]


def _hint(project: Project, path: str) -> str:
    with suppress(BadFile):
        if path.lower().endswith(".md"):
            number = len(Plan(read_exact(project.root / path)).having(OPEN))
            cure = f'to work from it, put plan_file = "{path}" at the top of {CONFIG}'
        else:
            items = task_files.read(project.root / path, any_tag=True).tasks
            open_items = (item for item in items if item.state == OPEN)
            new = [item for item in open_items if not (project.root / IMPORTED / f"{item.key}.txt").exists()]
            number = len(new)
            cure = f"`vralphy import {shlex.quote(path)}` adds them"
        return f"{path} has {count(number, 'open task')}; {cure}" if number else ""
    return ""
