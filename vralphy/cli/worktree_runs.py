"""Helpers for --worktree, --auto-merge and --detach: runs on a branch of their own, or in the background."""

import os
from dataclasses import replace

from vralphy.cli.loops import run_loop, run_once
from vralphy.cli.reading import open_journal
from vralphy.cli.shared import Shared
from vralphy.context.run import Invocation
from vralphy.errors import Exit, Stop
from vralphy.journal import threads
from vralphy.journal.events import CallStarted, Event, RunEnded, TaskStarted
from vralphy.process.detach import detach
from vralphy.project.layout import Project
from vralphy.repo.history import branch_to_work_on, current_branch
from vralphy.run.threads_merge import merge
from vralphy.tip.side import Destination
from vralphy.views.output import say, say_json


def check_trust(project: Project) -> None:
    with open_journal(project) as journal:
        trust = threads.trust(journal)
        if not trust.earned:
            raise Stop(f"--auto-merge needs earned trust: {trust}")


def detached(shared: Shared, invocation: Invocation) -> Invocation:
    """Fork, and return an invocation that leaves the terminal when its first task or engine call starts.

    Until then the user still sees any error from the start-up checks or the first gate.
    """
    invocation.project.git.state.mkdir(mode=0o700, exist_ok=True)
    release_terminal = detach(invocation.project.git.state / "detached.log")
    has_terminal = True

    def listener(event: Event) -> None:
        nonlocal has_terminal
        if isinstance(event, TaskStarted | CallStarted) and has_terminal:
            thread = threads.short_id(event.run)
            if shared.json:
                say_json({"event": "detached", "run": event.run, "thread": thread, "pid": os.getpid()})
            else:
                say(f"Thread {thread} goes on in the background. `vralphy log -f` follows it; `vralphy stop` ends it.")
            has_terminal = False
            release_terminal()

    return replace(invocation, listener=listener)


def unmerged_branch(invocation: Invocation) -> str:
    """Return the branch on which a run with --worktree has left unmerged work, or "" if there is none."""
    if invocation.destination.delivers:
        return ""
    with open_journal(invocation.project) as journal:
        unmerged = [side.branch for side in threads.side_branches(journal)]
    branch = invocation.destination.side
    return branch if branch in unmerged else ""


def announce_branch(shared: Shared, ended: RunEnded, branch: str) -> None:
    thread = threads.short_id(ended.run)
    if shared.json:
        say_json({"event": "unmerged", "run": ended.run, "thread": thread, "branch": branch})
    else:
        say(f"The work is on the branch {branch}. To bring it over: vralphy threads merge {thread}")


def merge_branch(shared: Shared, project: Project, branch: str, *, after_build: bool = False) -> int:
    """Merge a run's branch into the user's, and return the exit code. `after_build` is set for --auto-merge."""
    with open_journal(project) as journal:
        side = next((side for side in threads.side_branches(journal, merged_too=True) if side.branch == branch), None)
    if not side:
        return Exit.DONE
    target = side.target if after_build else branch_to_work_on(project.git)
    if target != side.target and project.git.resolve(f"refs/heads/{side.target}"):
        raise Stop(f"{side.branch} is meant for {side.target}; run `git switch {side.target}` first")
    destination = Destination(target=target, side=branch, delivers=False)
    if not after_build:
        return run_once(shared, project, "merge", merge, earlier=[], destination=destination)
    if current_branch(project.git) != target:
        raise Stop(f"{branch} is not merged, since you have left {target}; run `vralphy threads merge` there")
    invocation = Invocation(
        project=project,
        command="merge",
        flags=shared.flags,
        listener=lambda _: None,
        destination=destination,
        type="zero-touch",
    )
    return run_loop(shared, invocation, merge).code
