"""A project's stored scenarios: scripts that each try one criterion of a spec. They live inside `.git`."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

import msgspec
from msgspec import Struct, structs

from vralphy.errors import BadFile
from vralphy.files import delete, read_raw, write_file
from vralphy.journal.store import from_json, to_json
from vralphy.plan.specs import Spec
from vralphy.project.criteria import listed_in
from vralphy.project.layout import Project
from vralphy.project.markdown import digest
from vralphy.scenarios.written import Written
from vralphy.utf8 import to_bytes

_RECORD = "criterion.json"
_KEPT_CALLS = 4  # a criterion keeps the scenarios of this many of its latest `accept` calls
UNCONFIRMED = ""


class Scenario(Struct, frozen=True, kw_only=True):
    call: int  # the number of the call that wrote it, and the name of the folder with it and its helpers
    name: str
    # A digest of the user's decisions when it was written. If it fails under other decisions, it may be outdated.
    # It is UNCONFIRMED if the scenario may expect what was never built, or what the user has since rejected.
    decisions: str


class KeptCriterion(Struct, kw_only=True):
    """One of a spec's criteria, with its stored scenarios."""

    id: str
    spec: str
    text: str
    # A criterion that a review has worded, and that the spec does not list, has a digest of the spec's text here.
    # It is valid only until that text changes.
    spec_digest: str = ""
    scenarios: list[Scenario] = []
    was_shown: bool = False  # an engine that fixes the code has seen the scenarios, and could have fitted it to them
    has_failed: bool = False  # a scenario failed the last time that they ran
    tried_on: str = ""  # the commit that they last ran on
    # Once the spec no longer has this criterion: a digest of the version of the spec that was checked again for that.
    outdated_by: str = ""


def criterion_id(spec: str, text: str) -> str:
    return hashlib.sha256(to_bytes(f"{spec}\n{digest(text)}")).hexdigest()[:8]


class ScenarioStore:
    def __init__(self, project: Project) -> None:
        # The work trees of one repository share their scenarios, as they share their specs.
        name = hashlib.sha256(os.fsencode(project.prefix)).hexdigest()[:8]
        self.folder = project.git.state / "scenarios" / name

    def all(self) -> list[KeptCriterion]:
        found = (self.get(record.parent.name) for record in self.folder.glob(f"*/{_RECORD}"))
        return sorted(filter(None, found), key=lambda kept: (kept.spec, kept.text))

    def get(self, name: str) -> KeptCriterion | None:
        record = self.folder / name / _RECORD
        if not name.isalnum():
            return None
        text = read_raw(record)
        if text is None:
            return None
        try:
            return from_json(text, KeptCriterion)
        except (ValueError, msgspec.ValidationError):
            raise BadFile(record, None, "is damaged; delete its folder, and a later run writes new scenarios") from None

    def current(self, specs: Iterable[Spec]) -> list[KeptCriterion]:
        """Return the stored criteria that these specs still have, in the specs' order, even if a spec was renamed."""
        if not (stored := self.all()):
            return []
        by_path = {spec.path: spec for spec in specs}
        found = []
        for spec in by_path.values():
            places = {digest(text): place for place, text in enumerate(listed_in(spec.text))}
            own = [kept for kept in stored if kept.spec == spec.path or kept.spec not in by_path]
            listed = [kept for kept in own if digest(kept.text) in places]
            listed.sort(key=lambda kept: places[digest(kept.text)])
            worded = [kept for kept in own if kept not in listed and kept.spec_digest == digest(spec.text)]
            stored = [kept for kept in stored if kept not in listed + worded]
            found += [structs.replace(kept, spec=spec.path) for kept in listed + worded]
        return found

    def add(self, kept: KeptCriterion, written: Written, names: list[str], *, decisions: str) -> None:
        """Keep these scenarios of one call, with a copy of their helpers."""
        call = 1 + max((scenario.call for scenario in kept.scenarios), default=0)
        folder = self.folder / kept.id / str(call)
        delete(folder)
        for path, file in written.needed_by(names).items():
            write_file(folder / path, file.content)
            (folder / path).chmod(0o700 if file.is_executable else 0o600)
        recent = [scenario for scenario in kept.scenarios if scenario.call > call - _KEPT_CALLS]
        kept.scenarios = recent + [Scenario(call=call, name=name, decisions=decisions) for name in names]
        kept.was_shown = False
        self.save(kept)

    def save(self, kept: KeptCriterion) -> None:
        write_file(self.folder / kept.id / _RECORD, to_json(kept))
        in_use = {_RECORD, *(str(scenario.call) for scenario in kept.scenarios)}
        for path in (self.folder / kept.id).glob("[0-9]*"):
            if path.name not in in_use:
                delete(path)

    def update(self, kept: KeptCriterion) -> None:
        """Save a criterion, unless the user has dropped it in the meantime."""
        if self.get(kept.id):
            self.save(kept)

    def drop(self, kept: KeptCriterion) -> None:
        delete(self.folder / kept.id)

    def file_of(self, kept: KeptCriterion, scenario: Scenario) -> Path:
        return self.folder / kept.id / str(scenario.call) / scenario.name

    @property
    def start_command(self) -> str:
        """The command with which the last `accept` call started the product."""
        return read_raw(self.folder / "start") or ""

    def note_start_command(self, command: str) -> None:
        write_file(self.folder / "start", command)
