"""Running branches side by side, until their join is met."""

from collections.abc import Awaitable, Callable, Mapping

from vralphy.errors import Stop
from vralphy.loop.together import together
from vralphy.prose.nodes import Join
from vralphy.prose.values import Thrown
from vralphy.text import Value

Ending = Value | Thrown


def _successes(join: Join, endings: Mapping[int, Ending]) -> int:
    return sum(join.on_fail == "ignore" or not isinstance(ending, Thrown) for ending in endings.values())


def failure(join: Join, endings: Mapping[int, Ending], total: int) -> Thrown | None:
    """The error that fails the whole block, if there is one yet."""
    errors = [ending for ending in endings.values() if isinstance(ending, Thrown)]
    spare = total - min(join.count, total) if join.kind == "any" else 0
    return errors[-1] if join.on_fail == "fail-fast" and len(errors) > spare else None


def _is_met(join: Join, endings: Mapping[int, Ending], total: int) -> bool:
    enough = join.kind == "first" or (join.kind == "any" and _successes(join, endings) >= join.count)
    return enough or bool(failure(join, endings, total))


async def race(join: Join, branches: Mapping[int, Callable[[], Awaitable[Value]]], total: int) -> dict[int, Ending]:
    """How each branch ended, in that order; the cancelled are left out. After a Stop, those at work may finish."""
    endings: dict[int, Ending] = {}
    stops: list[Stop] = []

    async def follow(number: int) -> None:
        try:
            ending: Ending = await branches[number]()
        except Thrown as error:
            ending = error
        except Stop as stop:
            stops.append(stop)
            return
        if not group.cancel_scope.cancel_called:
            endings[number] = ending
            if _is_met(join, endings, total):
                group.cancel_scope.cancel()

    async with together() as group:
        for number in branches:
            group.start_soon(follow, number)
    if stops and not (endings and _is_met(join, endings, total)):
        raise stops[0]
    return endings


def value_of(join: Join, ending: Ending | None) -> Value:
    """What a branch's name holds afterwards."""
    if isinstance(ending, Thrown):
        return "" if join.on_fail == "ignore" else f"failed: {ending}"
    return "" if ending is None else ending
