"""Running the branches of `parallel` until its join condition (all, first or any) is met."""

from collections.abc import Awaitable, Callable, Mapping

from vralphy.errors import Stop
from vralphy.process.task_group import together
from vralphy.prose.syntax.nodes import Join
from vralphy.prose.values import WorkflowError
from vralphy.text import Value

Ending = Value | WorkflowError


def is_success(join: Join, ending: Ending) -> bool:
    return join.on_fail == "ignore" or not isinstance(ending, WorkflowError)


def failure(join: Join, endings: Mapping[int, Ending], total: int) -> WorkflowError | None:
    """Return the error that fails the whole parallel block, or None if the endings so far do not fail it."""
    errors = [
        ending for ending in endings.values() if isinstance(ending, WorkflowError) and not is_success(join, ending)
    ]
    tolerated = total - min(join.count, total) if join.kind == "any" else 0
    is_decided = join.on_fail == "fail-fast" or (join.kind == "any" and len(endings) == total)
    return errors[-1] if is_decided and len(errors) > tolerated else None


def _can_end_early(join: Join, endings: Mapping[int, Ending], total: int) -> bool:
    """Whether the remaining branches can be cancelled. At least one branch must have ended."""
    successes = sum(is_success(join, ending) for ending in endings.values())
    if join.kind == "first":
        return True
    if join.kind == "any" and successes >= join.count:
        return True
    return bool(failure(join, endings, total))


async def race(
    join: Join, branches: Mapping[int, Callable[[], Awaitable[Value]]], total: int, endings: dict[int, Ending]
) -> None:
    """Run the branches and fill in `endings`, leaving out the cancelled ones.

    If a branch raises Stop, the others go on. The Stop is raised afterwards, unless they have decided the block without
    it.
    """
    stops: list[Stop] = []

    async def run_branch(number: int) -> None:
        try:
            ending: Ending = await branches[number]()
        except WorkflowError as error:
            ending = error
        except Stop as stop:
            stops.append(stop)
            return
        if not group.cancel_scope.cancel_called:
            endings[number] = ending
            if _can_end_early(join, endings, total):
                group.cancel_scope.cancel()

    async with together() as group:
        for number in branches:
            group.start_soon(run_branch, number)
    if stops and not (endings and _can_end_early(join, endings, total)):
        raise stops[0]


def value_of(join: Join, ending: Ending | None) -> Value:
    """The value that a branch's variable gets from the way the branch ended."""
    if isinstance(ending, WorkflowError):
        return "" if join.on_fail == "ignore" else f"failed: {ending}"
    return "" if ending is None else ending
