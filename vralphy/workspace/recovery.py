"""Saving the work that a crashed run has left in its private checkouts."""

from pathlib import Path

from vralphy.checkouts.store import CheckoutStore
from vralphy.journal.events import TaskEnded
from vralphy.journal.recorder import Recorder
from vralphy.journal.store import from_json
from vralphy.settings.config import GateConfig
from vralphy.tip.side import Destination
from vralphy.workspace.unfinished import UNFINISHED_WORK, InHand, UnfinishedWork, in_hand_folder
from vralphy.workspace.workspace import Workspace


def recover(store: CheckoutStore, destination: Destination, config: GateConfig, recorder: Recorder) -> None:
    """Save the work in each checkout that a crashed run has left a record for, so that its job can resume."""
    project = store.project
    records = in_hand_folder(store.project, destination)
    unfinished = UnfinishedWork(recorder.journal, project, destination)
    for file in sorted(records.glob("[!.]*")):
        job = from_json(file.read_bytes(), InHand)
        if job.prefix != project.prefix:
            continue
        checkout = store.take_at(Path(job.top))
        if not checkout:  # another run is using it
            continue
        recorder.notice("resume", "the last run ended abruptly; picking up after it")
        checkout.copied = job.copied
        checkout.installed = job.installed
        workspace = Workspace(checkout, recorder, config=config, branch=destination.branch, records=records)
        workspace.load(job)
        if checkout.top.is_dir() and checkout.index.exists():
            with recorder.about(job.task):
                if job.outcome:
                    recorder.emit(TaskEnded(outcome=job.outcome, attempts=job.attempt))
                saved = workspace.save_work(UNFINISHED_WORK)
                if saved and job.key:
                    unfinished.add(job.key, saved=saved, attempt=job.attempt)
            workspace.save.outside_git()
        workspace.forget()
    store.close()
