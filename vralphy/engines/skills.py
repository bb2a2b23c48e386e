"""The skills that an engine will find."""

from dataclasses import dataclass
from pathlib import Path

from vralphy.engines.adapter import Traits
from vralphy.engines.agents import folders, front_matter
from vralphy.errors import BadFile


@dataclass(frozen=True)
class Skill:
    name: str
    description: str
    path: str
    problem: str = ""  # why the engine may not load the skill


def installed(root: Path, traits: Traits) -> list[Skill]:
    skills = []
    for folder in dict.fromkeys(folders(root, traits.skills_dirs)):
        skills += [_read(file) for file in sorted(folder.glob("*/SKILL.md"))]
        flat = (file for file in sorted(folder.glob("*.md")) if file.stem.lower() != "readme")
        skills += [
            Skill(name=f.stem, description="", path=str(f), problem=f"not loaded; move it to {f.stem}/SKILL.md")
            for f in flat
        ]
    return skills


def _read(file: Path) -> Skill:
    try:
        values, _ = front_matter(file)
    except BadFile as error:
        without_path = str(error).rpartition("/SKILL.md")[2]
        problem = without_path.lstrip(":0123456789 ")  # drop the line number too
        return Skill(name=file.parent.name, description="", path=str(file), problem=problem)
    return Skill(
        name=str(values.get("name") or file.parent.name),
        description=str(values.get("description", "")).strip(),
        path=str(file),
    )
