"""The message of a commit."""

import re
import textwrap
from collections.abc import Mapping

from vralphy.masking import published
from vralphy.settings.config import CommitConfig
from vralphy.settings.values import PLACEHOLDER
from vralphy.text import closing_nothing, one_line

_MAX_LINE = 100  # what stock commitlint allows
_CONVENTIONAL = r"[a-z]+(\([^()]*\))?!?: "
_TASK_ID = re.compile(r"\w[\w.-]*\d\w*(?=: )")


def message(
    config: CommitConfig,
    subject: str,
    *,
    branch: str,
    task: str,
    trailers: Mapping[str, str],
    body: str = "",
    signer: str = "",
) -> str:
    """The whole commit message. A long trailer is folded as git expects, onto lines that start with a space."""
    lines = (published(f"{name}: {value}") for name, value in trailers.items() if value and config.trailers)
    folded = [textwrap.fill(line, _MAX_LINE, subsequent_indent=" ", break_on_hyphens=False) for line in lines]
    if signer:
        folded.append(f"Signed-off-by: {signer}")
    text = f"{_subject(config.subject, subject, branch, task)}\n\n{body}" + "\n".join(folded)
    return published(text).rstrip() + "\n"


def body(summary: str, *, closes: int | None, reverts: tuple[str, ...]) -> str:
    paragraphs = [
        textwrap.fill(closing_nothing(summary), 72, break_on_hyphens=False),
        "\n".join(f"This reverts commit {commit}." for commit in reverts),
        f"Closes #{closes}" if closes else "",
    ]
    return "".join(f"{text}\n\n" for text in paragraphs if text)


def _subject(template: str, subject: str, branch: str, task: str) -> str:
    """Fill in the user's subject template. A NUL marks the subject's place while the text around it is tidied."""
    ticket = re.search(r"[A-Z][A-Z\d]+-\d+", branch)
    task_id = _TASK_ID.match(task)
    values = {
        "subject": "\0",
        "branch": branch,
        "ticket": ticket[0] if ticket else "",
        "task": task_id[0] if task_id else "",
    }
    filled = PLACEHOLDER.sub(lambda found: values[found[1]], template)
    before, _, after = filled.partition("\0")
    before = re.sub(" +", " ", _tidy_affix(before)).lstrip()
    after = _tidy_affix(after.replace("\0", ""))
    if re.fullmatch(_CONVENTIONAL, before):  # the template has a type such as "feat: ", so drop the subject's own
        subject = re.sub(f"^{_CONVENTIONAL}", "", subject)
    # The engine may have copied the template's text from earlier commits.
    subject = subject.removeprefix(before).removesuffix(after)
    room = max(_MAX_LINE - len(before + after), 20)
    return before + one_line(subject, room) + after


def _tidy_affix(text: str) -> str:
    """Remove the punctuation that empty placeholders have left in the text before or after a subject."""
    if not re.search(r"\w", text):
        return ""
    return re.sub(r"\(\)|\[\]", "", text)


def conventional(subject: str) -> str:
    """One of vralphy's own subjects, in the form that most commit-msg hooks want."""
    return f"chore: {subject.lower().rstrip('.')}"
