"""Reading the gate's commands from the guide."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vralphy.discovery import guide as guides


def commands_in(guide):
    return {role: command for role, found in guides.mentions(guide).items() if (command := guides.plainest(found))}


@pytest.mark.parametrize(
    "guide",
    [
        "- Tests: `pnpm test --run`\n- Lint: `pnpm lint`\n- Dev: `pnpm dev`\n- Watch: `pnpm test --watch`",
        "* **TEST:** `pnpm test --run`\n\n+ **Lint**: `pnpm lint`\n- Build: `[build command]`",
        "```sh\npnpm install\npnpm test --run  # unit tests\n# needs secrets\npnpm test:e2e\n$ pnpm lint\n```",
        "1. Run `pnpm lint` first\n2. Then `pnpm test --run`\n3. One file: `pnpm test <file>`",
        "| Command | Does |\n|---|---|\n| `pnpm test --run` | Run tests |\n| `pnpm lint` | Lint |\n"
        "| `pnpm test:ui` | UI |",
        "| Test | pnpm test --run |\n| Lint | pnpm lint |",
        "pnpm test --run - run the suite\npnpm lint - check style\npnpm lint:fix - repair",
        "Test: pnpm test --run\nLint: pnpm lint\nTests live in `tests/`.\nNever run `npm test`.",
        "- `pnpm test --run` - all tests\n- `pnpm lint`\n- `next lint` (interactive)",
        "- Tests: `tests/`\n- Tests: `*.test.ts`\n- Types: `src/types.ts`\n\nRun `pnpm lint` and `pnpm test --run`.",
        "```rust\n// small error types\ncargo test\n```\n- Test: `pnpm test --run`\n- Lint: `pnpm lint`",
        "Test:\n\n```sh\npnpm test \\\n  --run\nruff format .\npnpm lint\n```",
    ],
)
def test_commands_as_guides_list_them(guide):
    assert commands_in(guide) == {"lint": "pnpm lint", "test": "pnpm test --run"}


@given(
    st.lists(st.sampled_from(["`", "```", "\n", "- ", "Test", ": ", "npm test", " ", "|", "#", "lint"])).map("".join)
)
def test_any_guide_gives_commands_that_it_holds(guide):
    assert all(part in guide for c in commands_in(guide).values() for part in c.split(" && "))
