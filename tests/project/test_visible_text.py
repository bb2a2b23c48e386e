"""Only what GitHub shows of an issue becomes a task."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vralphy.repo.visible_text import visible

HIDDEN = [
    "<!-- UNSEEN -->",
    "<!--\n\nUNSEEN\n\n-->",
    "Text <!-- UNSEEN --> text",
    "> - <!-- UNSEEN -->",
    '<img alt="UNSEEN" src="a.png">',
    "![UNSEEN](a.png)",
    '[link](a "UNSEEN")',
    "[//]: # (UNSEEN)",
    "<?x UNSEEN ?>",
    "".join(chr(0xE0000 + ord(letter)) for letter in "UNSEEN"),
]
SHOWN = ["# Title", "a < b and c > d", "Use `<!-- a -->` here", "```html\n<!-- a -->\n```", "- [ ] a [link](b)"]


@given(st.lists(st.sampled_from(HIDDEN + SHOWN), max_size=8), st.sampled_from(["\n", "\r\n"]))
def test_hidden_text_goes_and_the_rest_stays(blocks, newline):
    text = visible("\n\n".join(blocks).replace("\n", newline))
    assert ("UNSEEN" in text, text.isascii()) == (False, True)
    assert all(block in text for block in blocks if block in SHOWN)


@pytest.mark.parametrize("ending", ["<!-- UNSEEN", "<!--\n```\nUNSEEN\n```"])
def test_a_comment_that_is_never_closed_hides_the_rest(ending):
    assert visible(f"Seen\n\n{ending}") == "Seen"
