"""Finding secrets in text, and masking them.

A secret is a token of a known form, or a value that was registered with `use`. The registered values are global, since
text is shown and stored in many places, and masking must not depend on each of them being handed the list.
"""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from functools import cache, cached_property
from pathlib import Path
from urllib.parse import quote

from vralphy.utf8 import to_text

# Each pattern starts with a literal, which keeps the search fast.
_FORMS = {
    "a private key": rb"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----[\s\\nr\"']+[\w+/=:-]{4,}",
    "an AWS access key": rb"A[KS]IA(?![A-Z0-9]{9}EXAMPLE)[A-Z0-9]{16}\b",
    "a GitHub token": rb"g(?:h[pousr]_[A-Za-z0-9]{36,}|ithub_pat_\w{50,})",
    "a GitLab token": rb"glpat-[\w-]{20,}",
    "an API key": rb"sk-(?<![\w-]sk-)(?:(?:ant|proj|svcacct)-[\w-]{32,}|[A-Za-z0-9]{40,})",
    "a Stripe key": rb"k_live_[A-Za-z0-9]{20,}",
    "a Slack token": rb"xox[abprs]-\d+-[A-Za-z0-9-]{10,}",
    "a Google API key": rb"AIza[\w-]{35}",
    "an npm token": rb"npm_[A-Za-z0-9]{36}\b",
    "a PyPI token": rb"pypi-AgE[\w-]{50,}",
}
# For masking: a private key's BEGIN line and all its base64 lines, even behind `\n` escapes or a prefix such as `E `.
# The match includes no quote, so that a line of JSON stays valid.
_WHOLE_KEY = rb"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?:(?:\s|\\+[nr])+(?:E +|[>+] ?)?[A-Za-z0-9+/=]{16,})+"
_MASKED_FORMS = [re.compile(form) for form in (_FORMS | {"a private key": _WHOLE_KEY}).values()]
_PLACEHOLDER = re.compile(rb"(?i)x{8}|0{12}|[-_]your[-_]")  # a made-up token, such as `ghp_xxxxxxxx...`
# A private key that has begun, and has not ended by the end of the data.
_KEY_START = re.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----[\sA-Za-z0-9+/=]*\Z")
_LONGEST_HELD = 65_536  # bytes of an unfinished line that a stream keeps back
_LONGEST_SECRET = 8192


class _Secrets:
    def __init__(self, collect: Callable[[], Mapping[str, str]], is_public: Callable[[bytes], bool]) -> None:
        self._collect = collect
        self.is_public = cache(is_public)

    @cached_property
    def _spellings(self) -> list[tuple[bytes, bytes, str]]:
        """Each spelling of a secret (plain, in JSON, in a URL), with the secret's value and name.

        The longest come first, since they may contain shorter ones.
        """
        # An error in `_collect` has its message masked, which reads this property again and must not recurse.
        self.__dict__["_spellings"] = []
        found = {}
        for value, name in self._collect().items():
            data = os.fsencode(value)
            in_json = json.dumps(value)[1:-1]
            for spelling in (value, in_json, json.dumps(in_json)[1:-1], quote(data, safe="")):
                found[os.fsencode(spelling)] = data, name
        return [(spelling, *found[spelling]) for spelling in sorted(found, key=len, reverse=True)]

    def found_in(self, data: bytes) -> Iterator[tuple[bytes, str]]:
        for spelling, value, name in self._spellings:
            if spelling in data and not self.is_public(value):
                yield spelling, name


_secrets = _Secrets(dict, lambda _: False)


def use(collect: Callable[[], Mapping[str, str]], *, is_public: Callable[[bytes], bool]) -> None:
    """Register the secrets to mask. `collect` maps each secret value to its name; `is_public` exempts a value."""
    global _secrets
    _secrets = _Secrets(collect, is_public)


def secrets_in(data: bytes) -> dict[bytes, str]:
    """Each secret in the data, with words that say what it is."""
    tokens = ((token, kind) for kind, form in _FORMS.items() for token in re.findall(form, data))
    found = {token: f"what looks like {kind}" for token, kind in tokens if not _is_placeholder(token)}
    return found | {spelling: f"the value of {name}" for spelling, name in _secrets.found_in(data)}


def _is_placeholder(token: bytes) -> bool:
    return not token.startswith(b"-----") and bool(_PLACEHOLDER.search(token))


def is_public(secret: bytes) -> bool:
    return _secrets.is_public(secret)


def mask_bytes(data: bytes) -> bytes:
    for spelling, name in list(_secrets.found_in(data)):
        safe_name = re.sub(r"[^\w.-]", "_", name, flags=re.ASCII)
        data = data.replace(spelling, b"[masked %b]" % safe_name.encode())
    for form in _MASKED_FORMS:
        data = form.sub(lambda found: found[0] if _is_placeholder(found[0]) else b"[masked]", data)
    return data


def mask(text: str) -> str:
    data = text.encode(errors="surrogatepass")
    masked = mask_bytes(data)
    return text if masked == data else to_text(masked)


def published(text: str) -> str:
    """Prepare text for other people: mask secrets, and write `~` for the home folder."""
    homes = {str(Path.home()), str(Path.home().resolve())} - {"/"}
    for home in sorted(homes, key=len, reverse=True):
        text = re.sub(rf"(?<![\w.-]){re.escape(home)}(?![\w-]|\.\w)", "~", text)
    return mask(text)


class MaskedStream:
    """Masks output that arrives in blocks. A secret may span two blocks, so an unfinished line is kept back."""

    def __init__(self) -> None:
        self._held = b""

    def add(self, block: bytes) -> bytes:
        data = self._held + block
        end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        if key := _KEY_START.search(data, max(end - _LONGEST_SECRET, 0), end):
            end = key.start()
        if len(data) - end > _LONGEST_HELD:
            data = mask_bytes(data)
            self._held = data[-_LONGEST_SECRET:]
            return data[:-_LONGEST_SECRET]
        self._held = data[end:]
        return mask_bytes(data[:end])

    def finish(self) -> bytes:
        rest = self._held
        self._held = b""
        return mask_bytes(rest)
