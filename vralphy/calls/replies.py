"""Reading what vralphy needs out of an engine's answer."""

import json
import re
from itertools import islice
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta, Struct

from vralphy.text import one_line

T = TypeVar("T")
# What a model may put into a plan or a playbook: one short line of printable text.
Line = Annotated[str, Meta(max_length=300, pattern=r"^[^\x00-\x1f\x7f]*\w[^\x00-\x1f\x7f]*\Z")]
_MAX_OBJECTS = 5000
_LABEL = r"(?im)^[ \t*_`>#-]*{}[*_]*:"
_SUBJECT = "(?:commit subject|commit message|commit|subject)"
_MAX_SUMMARY = 600


class YesNo(Struct):
    verdict: bool
    reason: str = ""


class Choice(Struct):
    choice: int | str
    reason: str = ""

    def index_in(self, options: list[str]) -> int | None:
        """The index of the chosen option, which the engine may name by its text or by its number from 1."""
        said = str(self.choice).strip().lower()
        texts = [option.strip().lower() for option in options]
        numbers = [str(number) for number in range(1, len(options) + 1)]
        for labels in (texts, numbers):
            if said in labels:
                return labels.index(said)
        return None


def subject_in(answer: str, prefix: str = "") -> str:
    """The commit subject that the engine ended with, if it did."""
    subjects = re.findall(_LABEL.format(prefix + _SUBJECT) + "(.+)$", answer[-4000:])
    subject = one_line(subjects[-1], 100).strip("* ") if subjects else ""
    is_quoted = len(subject) > 1 and subject[0] == subject[-1] and subject[0] in "`\"'"
    if is_quoted:
        subject = subject[1:-1]
    return "" if subject.startswith("<") else subject  # "<...>" is the prompt's placeholder, echoed back


def summary_in(answer: str, prefix: str = "") -> str:
    """What changed and why: the paragraph that is labelled so, or else the prose above the subject."""
    ending = re.sub(r"(?s)```.*?(```|$)", "", answer[-8000:])
    labels = _LABEL.format(f"(?:new )?(?:{_SUBJECT}|question)").removeprefix("(?im)")
    paragraphs = re.findall(
        _LABEL.format(prefix + "summary") + rf"[*_\s]*((?s:.*?))(?=\n\s*\n|{labels}|\n\{{|\Z)", ending
    )
    if not (paragraphs or prefix) and subject_in(answer):
        paragraphs = re.split(f"(?im){labels}", ending)[:1]
    summary = one_line(paragraphs[-1], _MAX_SUMMARY) if paragraphs else ""
    return "" if summary.startswith("<") else summary


def questions_in(answer: str) -> list[str]:
    found = re.findall(r"(?im)^[\s*_>-]*question[*_]*:[\s*_]*([^<\s].*)$", answer[-8000:])
    return [one_line(question, 500) for question in found[:5]]


def json_in(answer: str, shape: type[T]) -> T | None:
    """The answer's last JSON object, if it has this shape. An earlier one may be a quotation."""
    value = None
    position = 0
    for start in islice(re.finditer(r'\{\s*"', answer), _MAX_OBJECTS):
        if start.start() >= position:
            try:
                value, position = json.JSONDecoder().raw_decode(answer, start.start())
            except (ValueError, RecursionError):
                value = None
    try:
        return msgspec.json.decode(json.dumps(value), type=shape)
    except (msgspec.DecodeError, RecursionError):
        return None
