"""What `build` and `threads` need for runs in a worktree, and in the background."""

import os
from dataclasses import replace

from vralphy.cli.loops import run_loop, run_once
from vralphy.cli.reading import open_journal
from vralphy.cli.shared import Shared
from vralphy.errors import Exit, Stop
from vralphy.journal import threads
from vralphy.journal.events import CallStarted, Event, RunEnded, TaskStarted
from vralphy.process.detach import detach
from vralphy.project.layout import Project
from vralphy.run import side_branch
from vralphy.run.context import Invocation
from vralphy.run.lifecycle import Body
from vralphy.run.side_merge import SideMerge
from vralphy.views.output import say, say_json
from vralphy.workspace.opening import Dirty


def check_trust(project: Project) -> None:
    with open_journal(project) as journal:
        if not (trust := threads.trust(journal)).earned:
            raise Stop(f"--auto-merge needs earned trust: {trust}")


def detached(shared: Shared, invocation: Invocation) -> Invocation:
    """The invocation, in a process that leaves the terminal once the start-up checks and the first gate have passed."""
    invocation.project.git.state.mkdir(mode=0o700, exist_ok=True)
    release_terminal = [detach(invocation.project.git.state / "detached.log")]

    def listener(event: Event) -> None:
        if isinstance(event, TaskStarted | CallStarted) and release_terminal:
            thread = threads.short_id(event.run)
            if shared.json:
                say_json({"event": "detached", "run": event.run, "thread": thread, "pid": os.getpid()})
            else:
                say(f"Thread {thread} goes on in the background. `vralphy log -f` follows it; `vralphy stop` ends it.")
            release_terminal.pop()()

    return replace(invocation, listener=listener)


def run_in_worktree(shared: Shared, invocation: Invocation, body: Body) -> tuple[RunEnded, str]:
    """The end of the run, and its branch if anything is on it."""
    with side_branch.in_worktree(invocation, body) as (inner_invocation, inner_body, side):
        ended = run_loop(shared, inner_invocation, inner_body)
    with open_journal(invocation.project) as journal:
        return ended, next((s.branch for s in threads.side_branches(journal) if s.branch == side.branch), "")


def announce_branch(shared: Shared, ended: RunEnded, branch: str) -> None:
    thread = threads.short_id(ended.run)
    if shared.json:
        say_json({"event": "unmerged", "run": ended.run, "thread": thread, "branch": branch})
    else:
        say(f"The work is on the branch {branch}. To bring it over: vralphy threads merge {thread}")


def merge_branch(shared: Shared, project: Project, branch: str, *, after_build: bool = False) -> int:
    with side_branch.locked(project, branch, "`vralphy threads merge`") as journal:
        side = next((side for side in threads.side_branches(journal) if side.branch == branch), None)
        if not side:
            return Exit.DONE
        merge = SideMerge(project, journal, side)
        try:
            if not after_build:
                return run_once(shared, project, "merge", merge.merge, [], dirty=Dirty.FORBID)
            invocation = Invocation(project, "merge", shared.flags, lambda _: None, Dirty.FORBID, type="zero-touch")
            return run_loop(shared, invocation, merge.merge).code
        finally:
            merge.roll_back()
