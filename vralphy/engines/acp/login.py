"""Choosing a login method that needs no person. ACP does not mark those, so each method's wording decides."""

import re
from collections.abc import Mapping

from vralphy.engines.acp.messages import AuthMethod

_STORED = re.compile(r"(?i)cached|saved|stored|existing")
_NEEDS_A_PERSON = re.compile(r"(?i)browser|oauth|terminal|device|(log|sign)[ _-]?in|api[ _-]?key")


def unattended(methods: list[AuthMethod], env: Mapping[str, str]) -> str | None:
    """The id of the first method that can log in without a person, if there is one."""
    for method in methods:
        words = f"{method.id} {method.name} {method.description}"
        variables = [variable.name for variable in method.vars or () if not variable.optional]
        if method.type == "env_var":
            is_ready = all(map(env.get, variables))
        else:
            has_key = method.id.lower().endswith("key") and env.get(method.id.upper().replace("-", "_"))
            is_plain = len(methods) == 1 and not _NEEDS_A_PERSON.search(words)
            is_ready = method.type != "terminal" and bool(has_key or is_plain or _STORED.search(words))
        if is_ready:
            return method.id
    return None
