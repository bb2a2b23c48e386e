"""Attempt and judge need nothing but their JSON and a git bundle, and the layers keep to their rules."""

import importlib
import inspect
import pkgutil
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import vralphy
from tests.harness import GATE, GUIDE, PLAN
from vralphy.attempt.types import Assignment, AttemptResult, AttemptSpec, Candidate
from vralphy.gate.types import GateReport, JudgeSpec
from vralphy.journal.store import from_json, to_json
from vralphy.plan.plan import Plan
from vralphy.settings.config import Config, EngineConfig
from vralphy.tip.state import Tip

STANDALONE = Path(__file__).with_name("standalone.py")


def run_in_new_clone(repo, verb, bundle, spec, shape, spec_shape=JudgeSpec):
    clone = repo.folder / verb
    repo.git("-C", str(repo.folder), "clone", "-q", "-b", "sent", str(bundle), str(clone))
    assert from_json(to_json(spec), spec_shape) == spec
    argv = [sys.executable, "-P", STANDALONE, verb]
    done = subprocess.run(argv, cwd=clone, env=repo.env, input=to_json(spec), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return from_json(done.stdout, shape), clone


def bundle_of(repo, folder, commit):
    """The repository is deleted, so that only the bundle can serve."""
    bundle = repo.folder / f"{commit}.bundle"
    repo.git("-C", str(folder), "update-ref", "refs/heads/sent", commit)
    repo.git("-C", str(folder), "bundle", "create", "-q", str(bundle), "sent")
    shutil.rmtree(folder / ".git")
    return bundle


@pytest.mark.long
@pytest.mark.parametrize("content", ["fine", "BUG"])
def test_attempt_and_judge_each_run_in_a_process_and_a_clone_of_their_own(repo, content):
    repo.create(files={".gitignore": f".vralphy\n{PLAN}\n"}).engine(f"work {content}; tick; echo 'Subject: Add one'")
    plan, settings = Plan(repo.read(PLAN)), Config(engine="fake", engines={"fake": EngineConfig(("stand-in",))})
    head, tree = repo.git("rev-parse", "HEAD", "HEAD^{tree}").split()
    base = Tip(head=head, commit=head, tree=tree, plan=plan.text, inputs={GUIDE: "An ignored guide\n", PLAN: plan.text})
    assignment = Assignment(kind="task", task=plan.tasks[0], source=plan.source(plan.tasks[0]))
    order = base, AttemptSpec(assignment=assignment, settings=settings, gate=(GATE,))

    bundle = bundle_of(repo, repo.root, base.commit)
    tried, clone = run_in_new_clone(repo, "attempt", bundle, order, AttemptResult, tuple[Tip, AttemptSpec])
    candidate = tried.result
    assert isinstance(candidate, Candidate)
    assert (candidate.subject, candidate.outcome, candidate.patch.plan_after) == ("Add one", "done", "- [x] one\n")
    assert "An ignored guide" in repo.prompt(1)
    assert repo.git("-C", str(clone), "rev-parse", "HEAD", f"{candidate.commit}^").split() == [base.commit] * 2

    spec = JudgeSpec(
        commit=candidate.commit,
        tree=candidate.patch.tree,
        commands=(("test", f"cat src/one.txt && {GATE}"),),
        settings=settings,
    )
    report, _ = run_in_new_clone(repo, "judge", bundle_of(repo, clone, candidate.commit), spec, GateReport)
    assert (report.tree, repo.gate_runs) == (candidate.patch.tree, 1)
    assert [result.green for result in report.results] == [content == "fine"]
    assert content == "fine" or "src/one.txt:BUG" in report.red.output


def test_no_class_inherits_across_packages_and_none_copies_itself():
    def package(kind):
        return kind.__module__.split(".")[:2]

    for found in pkgutil.walk_packages(vralphy.__path__, "vralphy."):
        if not found.name.endswith("__main__"):
            module = importlib.import_module(found.name)
            assert not re.search(r"\b(deep)?copy\(self\)", inspect.getsource(module))
            for _, kind in inspect.getmembers(module, inspect.isclass):
                bases = [base for base in kind.__bases__ if package(base)[0] == "vralphy"]
                assert issubclass(kind, Exception) or all(package(base) == package(kind) for base in bases), kind
