"""Making commits again on top of the user's newer ones, as a rebase does, with a gate for each."""

from vralphy.attempt.types import Candidate
from vralphy.gate.gate import Gate
from vralphy.gate.types import Red
from vralphy.journal.events import Replayed
from vralphy.journal.recorder import Recorder
from vralphy.journal.threads import commit_tasks
from vralphy.land.combine import combine
from vralphy.land.verify import verify
from vralphy.project.layout import Project
from vralphy.repo.commit import Committer
from vralphy.repo.git import Git
from vralphy.tip.inputs import committed_text
from vralphy.tip.state import Patch, Tip
from vralphy.tip.tip import RunTip


async def replay(run_tip: RunTip, gate: Gate, recorder: Recorder) -> Red | None:
    """Replay all the commits that the user's branch lacks, or none. A commit that fails is squashed into the next."""
    project = gate.project
    git = gate.project.git
    commits = run_tip.delivery.own_commits()
    onto = run_tip.delivery.target_commit
    head = run_tip.tip.head
    if not set(commits) <= commit_tasks(recorder.journal).keys():
        return Red("it holds a person's commit, which vralphy never rewrites")
    since = _tip_at(project, git.resolve(f"{commits[0]}^") if commits else None)
    tip = _tip_at(project, onto)
    made = list[Replayed]()
    red = None
    waiting = []
    for commit in commits:
        waiting.append(commit)
        after = _tip_at(project, commit)
        patch = Patch(base=since.tree, tree=after.tree, plan_before=since.plan, plan_after=after.plan)
        combined = combine(project, patch, tip)
        if combined.conflict or combined.tree != tip.tree:
            candidate = Candidate(patch=patch, subject="Replay")
            green = await verify(gate, candidate, tip=tip, combined=combined)
            if isinstance(green, Red):
                red = green
                continue
            message, author = _message_and_author(git, commit)
            committer = Committer(git, gate.config.limits.git)
            new = await committer.commit(tree=green.report.tree, parent=tip.head, message=message, env=author)
            gate.note_landed(green.report)
            tip = _tip_at(project, new)
        made += [Replayed(commit=tip.commit, original=original) for original in waiting]
        since = after
        waiting = []
        red = None
    if not red and run_tip.tip.head == head:
        run_tip.take_replayed(tip.commit, onto=onto, events=made)
    return red


def _tip_at(project: Project, commit: str | None) -> Tip:
    plan = committed_text(project, commit or "", project.plan_path)
    return Tip(head=commit, commit=commit or "", tree=project.git.tree_of(commit), plan=plan or "")


def _message_and_author(git: Git, commit: str) -> tuple[str, dict[str, str]]:
    shown = git.run("log", "-1", "--no-show-signature", "--format=%an%x00%ae%x00%aI%x00%B", commit, "--")
    name, email, date, message = shown.split("\0", 3)
    return message, {"GIT_AUTHOR_NAME": name, "GIT_AUTHOR_EMAIL": email, "GIT_AUTHOR_DATE": date}
