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
        skills += [Skill(f.stem, "", str(f), f"not loaded; move it to {f.stem}/SKILL.md") for f in flat]
    return skills


def _read(file: Path) -> Skill:
    try:
        values, _ = front_matter(file)
    except BadFile as error:
        return Skill(file.parent.name, "", str(file), str(error).rpartition("/SKILL.md")[2].lstrip(":0123456789 "))
    return Skill(str(values.get("name") or file.parent.name), str(values.get("description", "")).strip(), str(file))
