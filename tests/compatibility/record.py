"""Records what a release stores and prints, for the tests in this folder.

    python -m tests.compatibility.record PATH/TO/VENV/bin/vralphy tests/compatibility/v3

Install the release with its `cluster` extra, which the help of some releases needs.
A folder is named after the format version of its journal: v1 is commit 68377fc, and v3 is commit bf5cfe8.
Never record one again with later code: a later release gets a folder of its own.
"""

import json
import re
import subprocess
import sys
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

from tests.compatibility import interface
from tests.compatibility.scenarios import SCENARIOS
from tests.compatibility.stored_state import pack
from tests.harness import Scratch

RELEASES = ["v1", "v3"]
# For the release's own Python. Each config key gets the first of these values that it accepts.
NAMES = """
import json
from vralphy.cli import COMMANDS, main
from vralphy.journal.events import Event
from vralphy.project.config import PARSERS
from vralphy.project.prompts import VARIABLES

SAMPLES = False, 2, ["fake"], "07:00", "10%", "2h", "IMPLEMENTATION_PLAN.md", "report", "{subject}", "~/keys", ""

def sample(parse):
    for value in SAMPLES:
        try:
            parse(value)
        except ValueError:
            continue
        return value
    raise SystemExit(f"no sample suits {parse}")

def text_or_sample(parse):
    return "fake" if parse.__name__ == "_text" else sample(parse)

inner = {name: getattr(main.get_command(None, name), "commands", ()) for name in COMMANDS}
print(json.dumps({
    "commands": [*COMMANDS, "retrospective", *(f"{name} {sub}" for name in inner for sub in inner[name])],
    "events": [kind.__struct_config__.tag for kind in Event.__subclasses__()],
    "config": {key: text_or_sample(parse) for key, parse in PARSERS.items()},
    "templates": {name: sorted(names) for name, names in VARIABLES.items()},
}))
"""


@contextmanager
def scratch(executable):
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Scratch(Path(folder).resolve(), vralphy=[executable])) as repo,
    ):
        yield repo


def record_interface(executable):
    python = executable.with_name("python")
    with scratch(executable) as repo:
        names = json.loads(subprocess.check_output([python, "-P", "-c", NAMES], env=repo.env))
        commands = ["vralphy", *(f"vralphy {name}" for name in names["commands"])]
        recorded = {
            "flags": {command: interface.flags(repo, command) for command in commands},
            "config": names["config"],
            "templates": names["templates"],
            "vralphy.engines": interface.engine_api(python, repo.env),
            "json": {},
        }
    for tour in interface.TOURS:
        with scratch(executable) as repo:
            recorded["json"][tour.__name__] = interface.json_keys(repo, tour)
    seen = {name for tour in recorded["json"].values() for name, keys in tour.items() if keys}
    wanted = {*names["events"], *" ".join(interface.TOURS.values()).split()}
    assert not (unseen := [name for name in wanted if f"event {name}" not in seen]), f"no tour brings about {unseen}"
    return recorded


def main(executable, target):
    target.mkdir(exist_ok=True)
    for scenario in SCENARIOS:
        with scratch(executable) as repo:
            scenario(repo)
            text = json.dumps(pack(repo.folder), indent=1)
        assert str(executable.parents[1]) not in text and repo.folder.name not in text
        (target / f"{scenario.__name__}.json").write_text(text + "\n")
    text = json.dumps(record_interface(executable), indent=1)
    one_line_lists = re.sub(r"\[\n[^{}]*?\n *\]", lambda found: json.dumps(json.loads(found[0])), text)
    (target / "interface.json").write_text(one_line_lists + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), Path(sys.argv[2]))
