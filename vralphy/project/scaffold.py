"""The files that `init` creates."""

from vralphy.paths import CONFIG, PLAN

_CONFIG = """\
# A flag or a VRALPHY_<KEY> variable overrides what is set here.
{engine}
# model = "opus"         # the thinking tier
# executor = "sonnet"    # the cheap tier: subagents and side calls
# fallback = ["codex"]   # engines to use while the first is out
# plan_file = "tasks.md" # another checklist to work from
# push = true            # push each green commit

[limits]
# attempts = 3           # engine calls on one red task before it is set aside
# time = "12h"
# cost = 20              # US dollars per run

[side]                   # extra calls; each is true, false or "engine:model"
# review = true          # check the work against the specs before exit 0
# accept = true          # try the product with scenarios before exit 0
# recover = true         # up to five more rounds for a stuck task
# reflect = true         # learn from tasks that had trouble

# Shell commands, run in the order build, lint, test. Nothing is committed unless all pass.
[gate]
"""
_PLAN = """\
<!-- Not planned yet. `vralphy plan` fills this file from specs/.
Or write tasks yourself:

- [ ] T1: Reject expired tokens
  - spec: specs/auth.md
  - check: python -m pytest tests/test_expiry.py
-->
"""


def starter_files(engine: str | None) -> dict[str, str]:
    """Each file's text, by path in the project. `engine` is None unless the user chose one."""
    if engine:
        choice = f'engine = "{engine}"'
    else:
        choice = '# engine = "claude"      # or codex, opencode, gemini, copilot, qwen'
    return {CONFIG: _CONFIG.format(engine=choice), PLAN: _PLAN}
