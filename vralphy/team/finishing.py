"""A run with --pr: it handles feedback, does its work, resolves conflicts, and with --watch waits for the checks."""

from collections.abc import Awaitable, Callable

import anyio

from vralphy.context.run import Run
from vralphy.errors import Exit, Stop
from vralphy.journal.events import Waiting
from vralphy.repo import feedback
from vralphy.repo.feedback import Check
from vralphy.repo.pull_request import PullRequest, Route
from vralphy.run import merging, remote
from vralphy.run.lifecycle import Body
from vralphy.team.feedback_jobs import FeedbackJobs
from vralphy.text import listing
from vralphy.units import show_duration

MAX_ROUNDS = 3  # how many rounds of fixes --watch makes
_LONGEST_WAIT = 2 * 3600  # seconds, for the checks of one commit
_POLLS_FOR_FIRST_CHECK = 20  # --watch gives up if no check has started after this many polls
_POLL_PER_BACKOFF = 15  # the time between polls is `limits.backoff` times this: half a minute by default
Publish = Callable[[Run], Awaitable[None]]


async def with_pull_request(run: Run, work: Body, *, watch: bool, publish: Publish) -> str:
    """Run `work` with the pull request's steps around it. `publish` opens or updates the pull request."""
    await run.open()
    finishing = _Finishing(run, await Route.find(run.project.git, run.tip.destination.branch))
    await finishing.take_feedback()
    try:
        reason = await work(run)
    except Stop as stop:
        if stop.code == Exit.BLOCKED:
            await finishing.resolve_and_push()
        raise
    await finishing.resolve_and_push()
    if watch and await finishing.has_commits():
        await publish(run)
        await finishing.watch()
        reason += "; the pull request's checks are green"
    finishing.stop_if_unfinished()
    return reason


class _Finishing:
    def __init__(self, run: Run, route: Route) -> None:
        self._run = run
        self._route = route
        self._jobs = FeedbackJobs(run, route)
        self._pulls: list[PullRequest] = []
        self._conflict = ""

    async def take_feedback(self, *, commit: str = "") -> bool:
        """Work on the failed checks and open comments, and return True if there were any.

        If GitHub cannot be read, the run goes on, but does not exit 0.
        """
        try:
            self._pulls = await self._route.open_pulls()
        except Stop as problem:
            self._jobs.unread = [f"the pull request could not be read: {problem}"]
            return False
        if not self._pulls:
            return False
        jobs = await self._jobs.find(self._pulls[0], commit=commit or self._pulls[0].head.sha)
        if jobs:
            await self._jobs.work_on(jobs)
        await self._push_and_reply()
        return bool(jobs)

    async def _push_and_reply(self) -> None:
        run = self._run
        await remote.push(run)
        if run.pusher.problem or run.tip.delivery.obstacle:
            return
        try:
            await self._jobs.reply()
        except Stop as problem:
            run.recorder.notice("pull_request", f"a comment has no reply yet; the next run sends it: {problem}")

    async def _base(self) -> tuple[str, str | None]:
        """The base branch's name, and its commit on the remote."""
        destination = self._run.tip.destination
        branch = self._route.base_branch(self._pulls, started_from="" if destination.delivers else destination.target)
        name = self._route.base_remote
        return f"{name}/{branch}", await remote.fetch(self._run, name, branch)

    async def has_commits(self) -> bool:
        """Whether the branch has commits that its base lacks."""
        _, commit = await self._base()
        return not (commit and self._run.project.git.contains(commit, self._run.tip.tip.head))

    async def resolve_and_push(self) -> None:
        """Merge the base branch in if it conflicts, then push. GitHub runs no checks on a conflicting pull request."""
        run = self._run
        name, commit = await self._base()
        self._conflict = ""
        if commit and run.gate.commands and merging.has_conflict(run, commit):
            if problem := await merging.merge_commit(run, commit, name=name):
                self._conflict = f"the branch conflicts with {name}: {problem}"
                run.recorder.notice("pull_request", self._conflict)
            else:
                run.read_inputs()
                await run.train.finish()
        await self._push_and_reply()

    async def watch(self) -> None:
        """Wait for the checks and fix what fails, for up to MAX_ROUNDS. Raises Stop unless they end green."""
        run = self._run
        for rounds in range(MAX_ROUNDS + 1):
            if self._conflict or run.pusher.problem or run.tip.delivery.obstacle:
                raise Stop(self._conflict or "the checks cannot run, since the work is not pushed", Exit.BLOCKED)
            commit = run.tip.tip.head or ""
            checks = await self._wait_for_checks(commit)
            red = [check.name for check in checks if check.state != "passed"]
            if rounds == MAX_ROUNDS:
                break
            has_new_commits = await remote.take_colleagues_commits(run)
            if await self.take_feedback(commit=commit) or has_new_commits:
                await self.resolve_and_push()
            if run.tip.tip.head == commit:
                break
        if red:
            text = f"these checks of the pull request are not green: {listing(red)}"
            run.recorder.notice("pull_request", text)
            raise Stop(text, Exit.BLOCKED)
        pushed = await remote.fetch(run, run.pusher.remote or "", run.tip.destination.branch)
        if pushed and pushed != commit:
            raise Stop(f"the checks of {commit:.8} are green, but someone has pushed {pushed:.8} since", Exit.BLOCKED)
        self._jobs.note_checks_green()

    async def _wait_for_checks(self, commit: str) -> list[Check]:
        """Poll until the checks have ended and look the same twice, since one workflow's end may start another."""
        run = self._run
        interval = run.config.limits.backoff * _POLL_PER_BACKOFF
        until = run.recorder.clock.now() + _LONGEST_WAIT
        run.recorder.emit(Waiting(min(until, run.caller.budget.deadline), f"for the checks of {commit:.8}"))
        earlier: list[Check] = []
        polls = 0
        while run.recorder.clock.now() < until:
            checks = await feedback.checks_of(self._route, commit)
            if checks and checks == earlier and all(check.state != "running" for check in checks):
                return checks
            earlier = checks
            polls += 1
            if not checks and polls == _POLLS_FOR_FIRST_CHECK:
                raise Stop(f"no check has started for {commit:.8} in {show_duration(polls * interval)}", Exit.BLOCKED)
            with anyio.move_on_after(interval):
                while True:
                    run.control.check(at_rest=True)
                    await anyio.sleep(run.control.POLL)
        raise Stop(f"the checks of {commit:.8} have not ended in {show_duration(_LONGEST_WAIT)}", Exit.BLOCKED)

    def stop_if_unfinished(self) -> None:
        problems = list(filter(None, (self._conflict, *self._jobs.unread)))
        if self._jobs.unfinished:
            problems.append(f"this feedback is still open: {listing(self._jobs.unfinished.values(), 3)}")
        if problems:
            raise Stop("; ".join(problems), Exit.BLOCKED)
