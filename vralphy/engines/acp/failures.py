"""Classifying an ACP agent's errors. The protocol has no kinds of error, so the text and its HTTP status decide."""

import re
import time
from contextlib import suppress
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from vralphy.engines.protocol import ERROR_KINDS, Failure, FailureKind

_STATUS = re.compile(r"""(?:^|HTTP |[Ee]rror: |status:? |"code": ?)([45]\d\d)\b(?![.:/]\w)""")
# The first match wins. Words come before statuses: gemini gives 400 for a bad key, and 500 for an unknown model.
_WORDS = {
    FailureKind.CREDIT: r"insufficient[_ ](quota|balance|credit)|credit balance|out of credits",
    FailureKind.RATE_LIMIT: r"rate.?limit|usage limit|hit your [\w -]{0,30}limit|too many requests"
    r"|(?<!disk )quota|RESOURCE_EXHAUSTED",
    FailureKind.AUTH: r"authenticat|unauthori[sz]ed|not logged in"
    r"|(invalid|incorrect) (api )?key|api key (is )?(not|missing)",
    FailureKind.CONTEXT: r"context (length|window)|prompt is too long|token count.* exceeds",
    FailureKind.MODEL: r"\bmodel\b.{0,100}(not found|not supported|not available|does not (exist|support))",
}
_STATUSES = {
    401: FailureKind.AUTH,
    402: FailureKind.CREDIT,
    403: FailureKind.AUTH,
    404: FailureKind.MODEL,
    413: FailureKind.CONTEXT,
    429: FailureKind.RATE_LIMIT,
}
_SERVER = r"server error|overloaded|unavailable|connect|network|fetch failed|terminated|time[d_ ]*out|HTTP request"
_DELAY = re.compile(r"(?i)(?:retry|try again) (?:after|in) ((?:\d{1,7}(?:\.\d+)? ?[a-z]+[ ,]*)+)")
_SECONDS = {"ms": 0.001, "mil": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "hou": 3600, "day": 86400}
_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()
_RESET = re.compile(
    rf"(?i)(?:resets?|try again)(?: at| on)? (?:({'|'.join(_MONTHS)})\w* (\d\d?)\w*,?(?: \d{{4}})?(?: at)? )?"
    r"(1?\d)(?::([0-5]\d))? ?([ap])m(?: \(([\w/+-]+)\))?"
)
# These count only at the start of an answer, since a real answer about errors may contain them too.
_OPENS_AN_ERROR = re.compile(
    r"(?i)\W*(([\w.]+ ){0,3}[\w.]*(error|exception)( code)?[:(]|(HTTP )?[45]\d\d\b|overloaded|service unavailable"
    r"|(request|connection|authentication) (failed|error|timed out)|not logged in|invalid api key"
    r"|(usage|rate) limit (reached|exceeded)|quota exceeded)"
)
# The agents' own error messages. These count at the start of any sentence.
_IS_AN_ERROR = re.compile(
    r"(?i)(^|[\n.!])\W*(unexpected status [45]\d\d|exceeded retry limit|stream (error|disconnected)|API Error:"
    r"|ran into this error|you('|’| ha)ve (hit|reached|exceeded) your|we('|’| a)re currently experiencing"
    r"|(selected )?model is at capacity|credit balance is too low)"
)


def in_answer(text: str) -> Failure | None:
    """The failure in the answer of a turn that called no tool. Some agents report an outage as a normal answer."""
    if not text.strip():
        return Failure(FailureKind.SERVER, "its turn ended with no text and no tool call", is_guess=True)
    if len(text) > 2000:
        return None
    found = _OPENS_AN_ERROR.match(text) or _IS_AN_ERROR.search(text)
    if not found or '"verdict"' in text:
        return None
    failure = classify(text[found.start() :].lstrip(".!").strip())
    if failure.kind == FailureKind.OTHER:
        return Failure(FailureKind.SERVER, failure.message, is_guess=True)
    return failure


def classify(text: str, code: int = 0, *, error_kind: str = "") -> Failure:
    """The failure for an error's text. `code` may be an HTTP status, and `error_kind` one of claude's names."""
    status = _http_status(text, code)
    by_words = (kind for kind, pattern in _WORDS.items() if re.search(pattern, text, re.IGNORECASE))
    kind = FailureKind.CREDIT if status == 402 else (next(by_words, None) or _STATUSES.get(status))
    kind = ERROR_KINDS.get(error_kind, kind)
    if not kind and (status >= 500 or re.search(_SERVER, text, re.IGNORECASE)):
        kind = FailureKind.SERVER
    stated = _DELAY.search(text)
    parts = re.findall(r"([\d.]+) ?([a-z]{1,3})", stated[1].lower()) if stated else []
    delay = sum(float(number) * _SECONDS.get(unit, 0) for number, unit in parts)
    retry_at = time.time() + delay if delay else _reset_time(text)
    return Failure(kind=kind or FailureKind.OTHER, message=text, retry_at=retry_at)


def _http_status(text: str, code: int) -> int:
    """The HTTP error status in the code or else in the text; 0 if there is none."""
    if 400 <= code < 600:
        return code
    found = _STATUS.search(text)
    return int(found[1]) if found else 0


def _reset_time(text: str) -> float | None:
    """The time in words such as "resets 6:33am (UTC)". They omit the seconds, so this is the end of that minute."""
    if not (found := _RESET.search(text)):
        return None
    month, day, hour, minute, half, zone = found.groups()
    with suppress(ValueError, LookupError, OSError):
        now = datetime.now(ZoneInfo(zone) if zone else None)
        hours = int(hour) % 12
        if half.lower() == "p":
            hours += 12
        moment = now.replace(hour=hours, minute=int(minute or 0), second=59)
        if month:
            moment = moment.replace(month=_MONTHS.index(month.lower()) + 1, day=int(day))
        if now - moment > timedelta(hours=1):  # a time that has only just passed does not mean tomorrow
            moment = moment.replace(year=now.year + 1) if month else moment + timedelta(days=1)
        return moment.timestamp()
    return None
