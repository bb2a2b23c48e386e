"""Reading `name: value` pairs: the properties of agents and sessions, and the modifiers of `parallel`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from vralphy.engines.agents import TIERS
from vralphy.prose.syntax.nodes import Array, Join, Node, Number, Record, Reference, Settings, Text
from vralphy.prose.syntax.source import Source

MAX_COUNT = 10_000
_MANY_RETRIES = 10
_KNOWN_PROPERTIES = {
    "agent": ("prompt", "model", "skills", "permissions"),
    "session": ("prompt", "model", "context", "retry", "backoff", "skills", "permissions"),
    "shell": ("retry", "backoff"),
    "permissions": ("read", "write", "execute", "bash", "network"),
}


@dataclass
class Pair(Node):
    name: str
    value: "Node | list[Pair]"


class Properties:
    def __init__(self, source: Source) -> None:
        self._source = source

    def distinct(self, pairs: Sequence[Pair]) -> Iterator[Pair]:
        """Yield every pair, and report an error for each name that is repeated."""
        seen = set()
        for pair in pairs:
            if pair.name in seen:
                self._source.error(pair.at, f"{pair.name} is given twice", "drop one of them")
            seen.add(pair.name)
            yield pair

    def _known_pairs(self, pairs: Sequence[Pair], owner: str) -> Iterator[Pair]:
        for pair in self.distinct(pairs):
            known = _KNOWN_PROPERTIES[owner]
            if pair.name in known:
                yield pair
            else:
                hint = self._source.suggest(pair.name, known, f"it takes {', '.join(known)}")
                self._source.warn(pair.at, f"{pair.name} means nothing under {owner}, and is ignored", hint)

    def settings(self, pairs: Sequence[Pair], owner: str) -> Settings:
        settings = Settings()
        for pair in self._known_pairs(pairs, owner):
            match pair.name, pair.value:
                case "prompt", Text() as text:
                    settings.prompt = text
                case "prompt", _:
                    self._bad_value(pair, 'a string: "..."')
                case "model", _:
                    settings.model = self._one_of(pair, TIERS)
                case "context", _:
                    settings.context = self._names(pair)
                case "retry", _:
                    settings.retry = self.count(pair)
                    if settings.retry > _MANY_RETRIES:
                        self._source.warn(pair.at, f"that is over {_MANY_RETRIES} retries", "each may cost money")
                case "backoff", _:
                    settings.backoff = self._one_of(pair, ("none", "linear", "exponential"))
                case "skills", _:
                    settings.skills = self._strings(pair)
                    if not settings.skills:
                        self._source.warn(pair.at, "the list of skills is empty", "name one, or drop the line")
                case _, list() as permissions:
                    self._read_permissions(permissions, settings)
                case _:
                    self._bad_value(pair, "indented lines such as `bash: deny`")
        return settings

    def _read_permissions(self, pairs: list[Pair], settings: Settings) -> None:
        known = list(self._known_pairs(pairs, "permissions"))
        for pair in known:
            if pair.name in ("bash", "network"):
                settings.access[pair.name] = self._one_of(pair, ("allow", "deny", "prompt"))
            else:
                settings.globs[pair.name] = [str(glob) for glob in self._strings(pair)]
        for pair in known:
            access = settings.access.get(pair.name)
            if pair.name in ("read", "execute"):
                self._source.warn(pair.at, f"{pair.name} cannot be enforced", "the engine is only asked to keep to it")
            elif access == "prompt":
                self._source.warn(pair.at, "nobody is there to ask, so this denies it", "write allow or deny")
            elif pair.name == "network" and access == "deny" and settings.access.get("bash", "allow") == "allow":
                self._source.warn(pair.at, "only the web tools are withheld", "add `bash: deny`; a shell can go online")

    def join(self, modifiers: Sequence[Text | Pair], branches: int) -> Join:
        """Read the modifiers of `parallel`, as in `("any", count: 2)`. A bare string is the kind of join."""
        pairs = [Pair(at=m.at, name="the join", value=m) if isinstance(m, Text) else m for m in modifiers]
        kind = Join.kind
        count = Join.count
        on_fail = Join.on_fail
        for pair in self.distinct(pairs):
            if pair.name == "the join":
                kind = self._one_of(pair, ("all", "first", "any"))
            elif pair.name == "on-fail":
                on_fail = self._one_of(pair, ("fail-fast", "continue", "ignore"))
            elif pair.name == "count":
                count = self.count(pair)
            else:
                self._source.error(pair.at, f"{pair.name} is not a modifier of parallel", "there are count and on-fail")
        for pair in (pair for pair in pairs if pair.name == "count"):
            if kind != "any":
                self._source.error(pair.at, 'count goes with "any"', f'write parallel ("any", count: {count}):')
            elif count > branches:
                self._source.warn(pair.at, f"there are only {branches} branches", "it waits for all of them")
        return Join(kind=kind, count=count, on_fail=on_fail)

    def count(self, pair: Pair) -> int:
        digits = pair.value.digits if isinstance(pair.value, Number) else ""
        if digits.isdecimal() and len(digits) < 10 and 0 < int(digits) <= MAX_COUNT:
            return int(digits)
        self._bad_value(pair, f"a whole number from 1 to {MAX_COUNT:,}")
        return 1

    def _one_of(self, pair: Pair, words: Sequence[str]) -> str:
        word = str(pair.value) if isinstance(pair.value, Text | Reference) else ""
        if word not in words:
            self._bad_value(pair, f"one of {', '.join(words)}")
        return word

    def _items(self, pair: Pair) -> list[object]:
        value = pair.value
        if isinstance(value, Array):
            return list(value.items)
        if isinstance(value, Record):
            return list(value.fields.values())
        return [value]

    def _names(self, pair: Pair) -> list[Reference]:
        items = self._items(pair)
        names = [item for item in items if isinstance(item, Reference)]
        if len(names) < len(items):
            self._bad_value(pair, "a name, [a, b] or { a, b }; text belongs in the prompt")
        return names

    def _strings(self, pair: Pair) -> list[Text]:
        items = self._items(pair)
        texts = [item for item in items if isinstance(item, Text)]
        if len(texts) < len(items):
            self._bad_value(pair, 'a list of strings: ["a", "b"]')
        return texts

    def _bad_value(self, pair: Pair, expected: str) -> None:
        at = pair.value.at if isinstance(pair.value, Node) else pair.at
        self._source.error(at, f"this is no value for {pair.name}", f"it takes {expected}")
