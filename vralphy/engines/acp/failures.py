"""ACP has no classes of error, so they are read from the text and from the HTTP status in it."""

import re
import time

from vralphy.engines.protocol import Failure, FailureKind

_STATUS = re.compile(r"""(?:^|HTTP |[Ee]rror: |status:? |"code": ?)([45]\d\d)\b(?![.:/]\w)""")
# The first match wins. Words come before statuses: gemini gives 400 for a bad key, and 500 for an unknown model.
_WORDS = {
    FailureKind.CREDIT: r"insufficient[_ ](quota|balance|credit)|credit balance|out of credits",
    FailureKind.RATE_LIMIT: r"rate.?limit|usage limit|too many requests|(?<!disk )quota|RESOURCE_EXHAUSTED",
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


def classify(text: str, code: int = 0) -> Failure:
    status = code if 400 <= code < 600 else int(found[1]) if (found := _STATUS.search(text)) else 0
    by_words = (kind for kind, pattern in _WORDS.items() if re.search(pattern, text, re.IGNORECASE))
    kind = FailureKind.CREDIT if status == 402 else next(by_words, None) or _STATUSES.get(status)
    if not kind and (status >= 500 or re.search(_SERVER, text, re.IGNORECASE)):
        kind = FailureKind.SERVER
    stated = _DELAY.search(text)
    parts = re.findall(r"([\d.]+) ?([a-z]{1,3})", stated[1].lower()) if stated else []
    delay = sum(float(number) * _SECONDS.get(unit, 0) for number, unit in parts)
    return Failure(kind or FailureKind.OTHER, text, time.time() + delay if delay else None)
