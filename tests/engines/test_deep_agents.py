"""An agent file that is nested too deeply is refused by name."""

import pytest

from vralphy.engines import agents
from vralphy.errors import BadFile

ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(40))
FILES = {
    "brackets.toml": "tools = " + "[" * 2000 + "]" * 2000,
    "dots.toml": "tools" + ".a" * 100 + " = 1",
    "aliases.md": f"---\n{ALIASES}tools: *a40\n---\n",
}


@pytest.mark.parametrize("name", FILES)
def test_a_deep_agent_file_is_refused(tmp_path, name):
    (tmp_path / name).write_text(FILES[name])
    with pytest.raises(BadFile, match=name):
        agents.read(tmp_path / name, "claude")
