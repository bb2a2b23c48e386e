"""The merge train: each candidate is gated once, on top of those ahead of it, while the engines go on."""

import re

import pytest

from tests.harness import GUIDE, PLAN, wait_for
from tests.helpers import PLAYBOOK, RESEARCH_FINDINGS, as_person, create_calc, enable_side_call, json_answer

pytestmark = pytest.mark.long
# Logs the tasks that a gate sees, as "one two". `hold A B` keeps a gate that sees just A waiting for the file B.
GATE = (
    'seen=$(echo $(ls src | sed "/base/d; s/.txt//")); echo "$seen" >> "$LOG/gate"; touch "$LOG/gate $seen"; '
    'hold() { [ "$seen" != "$1" ] || until [ -f "$LOG/$2" ]; do sleep 0.02; done; }; %s; ! grep -rs BUG src'
)
AFTER_GATE = "wait_for 'gate {}'; work; tick"
IN_TURN = {"a": "work; tick", "b": AFTER_GATE.format("a"), "c": AFTER_GATE.format("a b")}


def create(repo, tasks, holds, jobs=3, **config):
    return repo.create(tasks, gate={"test": GATE % holds, "jobs": jobs}, **config)


def gates(repo):
    return repo.logged("gate").split("\n")[1:-1]


def test_prefixes_are_gated_at_once_and_each_only_once(repo):
    create(repo, list("abc"), 'hold a "gate a b c"; hold "a b" "gate a b c"').by_task(**IN_TURN)
    ran = repo.run("build", "--parallel", "3", "--json")
    assert (gates(repo), repo.subjects) == (["a", "a b", "a b c"], list("abc"))
    assert [e["ahead"] for e in ran.events("queued") if e["state"] == "gating"] == [[], ["a"], ["a", "b"]]


def test_those_behind_a_red_candidate_are_restacked_at_no_cost(repo):
    repo.without_side_calls("recover")  # the gate counts on one try of each task
    create(repo, list("abc"), 'hold a "gate a b c"; hold "a b" never; hold "a b c" never', limits={"attempts": 1})
    repo.by_task(**IN_TURN | {"a": "work BUG; tick"})
    ran = repo.run("build", "--parallel", "3", "--json", code=4)
    assert [event["task"] for event in ran.events("attempt_failed")] == ["a"]
    assert repo.subjects == ["b", "c", "Set aside task: a"]
    assert gates(repo).count("a") == 2  # a red gate whose tests cannot be read is run again
    assert [seen for seen in gates(repo) if seen.startswith("a b")] == ["a b", "a b c"]
    repo.assert_never_red()
    assert "dropped" in {span[0] for span in repo.run("report", "--json").json["spans"]}


def test_a_pair_that_is_red_together_is_split_and_the_engine_hears_what_landed(repo):
    create(repo, list("ab"), 'hold a "gate a b"; [ "$seen" != "a b" ] || exit 1')
    repo.by_task(a="work; tick", b_build=AFTER_GATE.format("a"), b_fix="mv src/b.txt src/c.txt")
    repo.run("build", "--parallel", "2")
    [prompt] = repo.prompts_with("how it fits with these commits")
    assert re.search(r"- \w{8} a \(src/a.txt\)", prompt)
    assert (repo.subjects, repo.has("src/b.txt")) == (["a", "b"], False)


def test_engines_go_on_while_the_gate_runs_until_the_queue_is_full(repo):
    create(repo, list("abcdef"), "hold a go", jobs=1).by_task(a="work; tick", default=AFTER_GATE.format("a"))
    process = repo.start("build", "--parallel", "2", "--json")
    waiting = (line for line in process.stdout if '"waiting"' in line)
    assert all(next(waiting) for _ in range(3))
    assert sorted(repo.calls) == [f"build:{task}" for task in "abcd"]
    (repo.log / "go").touch()
    process.communicate()
    assert (process.returncode, len(gates(repo)), sorted(repo.subjects)) == (0, 6, list("abcdef"))


def test_no_more_engines_run_than_were_asked_for(repo):
    repo.create(list("abcdef"), gate={"jobs": 2})
    count = 'touch "$LOG/run-$N"; sleep 0.2; ls "$LOG" | grep -c ^run- >> "$LOG/at-once"; rm "$LOG/run-$N"'
    repo.engine(default=f"{count}; [ $VRALPHY_PHASE = fix ] && work || work BUG; tick")
    repo.run("build", "--parallel", "2")
    assert max(repo.logged("at-once").split()) == "2"


def test_side_calls_and_pushes_hold_up_no_landing(repo):
    repo.create(["a", "b\n  - research: limits", "c"], push=True, files={GUIDE: "Guide\n"}).add_remote()
    landed = "until git -C $LOG/../project log main --format=%s | grep -qx c; do sleep 0.02; done"
    repo.hook("pre-push", f'touch "$LOG/pushing"; {landed}')
    enable_side_call(repo, "reflect").by_task(
        a_build="work BUG; tick",
        a_fix="work",
        a_reflect=json_answer(summary="s", causes=[], lessons=["Mind the bugs"]),
        b_research=f"{landed}; {json_answer(**RESEARCH_FINDINGS)}",
        c="wait_for pushing; work; tick",
    )
    repo.run("build", "--parallel", "3")
    assert ("Mind the bugs" in repo.git("show", f"HEAD:{PLAYBOOK}"), repo.status) == (True, "")
    assert (".vralphy/research/limits.md" in repo.tracked, repo.git("diff", "origin/main")) == (True, "")
    assert repo.prompts_with("Use a token bucket.")


def test_a_lesson_wastes_no_gate_and_a_retrospective_holds_up_no_landing(repo):
    create(repo, list("abc"), 'hold "a b" learnt', jobs=2)
    lesson = json_answer(summary="s", causes=[], lessons=["Mind the bugs"])
    enable_side_call(repo, "reflect").by_task(
        a_build="work BUG; tick",
        a_fix="work",
        a_reflect=f"touch $LOG/reflecting; wait_for 'gate a b'; {lesson}",
        b="wait_for reflecting; work; tick",
        c="until git -C $LOG/../project log main --format=%s | grep -qx b; do sleep 0.02; done; work; tick",
    )
    process = repo.start("build", "--parallel", "3")
    wait_for(lambda: (repo.log / "reflecting").exists())
    wait_for(lambda: repo.run("log", "--json").events("reflected") or process.poll() is not None)
    (repo.log / "learnt").touch()
    output = process.communicate()[0]
    assert (process.returncode, gates(repo), repo.status) == (0, ["a", "a", "a", "a b", "a b c"], ""), output
    assert PLAYBOOK in repo.tracked


def test_a_persons_red_commit_costs_the_queue_no_attempt(repo):
    create(repo, list("ab"), "hold a committed", limits={"attempts": 1})
    repo.by_task(a="work; tick", b=AFTER_GATE.format("a"), default="echo fine > src/base.txt")
    process = repo.start("build", "--parallel", "2")
    wait_for(lambda: "a b" in gates(repo))
    repo.write({"src/base.txt": "BUG\n"})
    repo.git("commit", "-qam", "Theirs")
    (repo.log / "committed").touch()
    output = process.communicate()[0]
    assert (process.returncode, sorted(repo.subjects)) == (0, ["Make the gate pass", "Theirs", "a", "b"]), output


def test_a_review_costs_no_second_gate(repo):
    create(repo, list("abc"), "true", jobs=1, files={"specs/app.md": ""})
    repo.engine(default="echo 1 > src/$VRALPHY_TASK; tick")
    ran = repo.run("build", "--parallel", "3", "--json")
    assert ([event["proof"] for event in ran.events("committed")], len(gates(repo))) == (["review"] * 3, 3)


def test_a_candidate_may_not_drop_a_test_that_one_ahead_of_it_adds(repo):
    wait = '[ -f test_a.py -a ! -f pytest.ini ] && { touch "$LOG/a"; until [ -f "$LOG/b" ]; do sleep 0.02; done; }'
    gate = f'[ -f pytest.ini ] && touch "$LOG/b"; {wait}; python -B -m pytest -q -p no:cacheprovider'
    create_calc(repo, list("ab"), gate={"test": gate, "jobs": 2, "proof": "report"})
    repo.by_task(
        a="echo 'def test_a(): pass' > test_a.py; tick",
        b="wait_for a; printf '[pytest]\\naddopts = --ignore test_a.py\\n' > pytest.ini; tick",
    )
    assert "the suite may not shrink" in repo.run("build", "--parallel", "2", code=4).stdout
    assert "[!] b" in repo.read(PLAN)


def test_whatever_runs_at_once_has_a_slot_of_its_own(repo):
    claim = 'mkdir "$LOG/$VRALPHY_SLOT" && echo $VRALPHY_SLOT >> "$LOG/slots" && sleep 0.2 && rmdir $LOG/$VRALPHY_SLOT'
    same = '[ "$(cat .slot)" = $VRALPHY_SLOT ]'
    setup = "echo $VRALPHY_SLOT > .slot"
    repo.create(
        list("abcd"),
        {".gitignore": ".slot\n"},
        gate={"test": f"{same} && {claim}", "jobs": 3},
        threads={"setup": setup},
    )
    repo.env["VRALPHY_SLOT"] = "99"
    repo.engine(default=f"{same} && {claim} && work && tick")
    assert not repo.run("build", "--parallel", "4", "--json").events("attempt_failed")
    slots = set(map(int, repo.logged("slots").split()))
    assert (len(slots) >= 5, slots <= set(range(1, 10))) == (True, True)


def test_two_runs_share_no_slot(repo):
    repo.create().engine('echo $VRALPHY_SLOT >> "$LOG/slots"; hang', 'echo $VRALPHY_SLOT >> "$LOG/slots"; work; tick')
    repo.start_until_hanging("build", "--worktree")
    repo.run("build")
    assert len(set(repo.logged("slots").split())) == 2


@pytest.mark.parametrize(("gate", "engine", "is_limited"), [("sleep 1.5", "true", True), ("true", "sleep 3", False)])
def test_the_report_says_when_the_gate_was_the_limit(repo, gate, engine, is_limited):
    repo.create(list("abcd"), gate={"test": gate}).engine(default=f"sleep 0.5; {engine}; work; tick")
    repo.run("build", "--parallel", "4")
    assert ("The gate limited this run" in repo.run("report").stdout) == is_limited
    repo.run("report", "--html", "../page.html")
    assert not is_limited or 'aria-label="Queue over time"' in repo.read("../page.html")


def test_edits_to_a_guide_that_git_ignores_are_merged(repo):
    repo.without_sandbox().create(list("ab"), {".gitignore": ".vralphy\n", GUIDE: "Guide\n"})
    person = f"[ $VRALPHY_TASK = b ] || echo person >> {repo.root}/{GUIDE}"
    together = "touch $LOG/$VRALPHY_TASK; wait_for a; wait_for b"
    repo.engine(default=f"{together}; {person}; echo $VRALPHY_TASK >> {GUIDE}; work; tick")
    repo.run("build", "--parallel", "2")
    assert sorted(repo.read(GUIDE).split()) == ["Guide", "a", "b", "person"]


def test_a_task_that_is_added_while_the_gate_runs_is_built(repo):
    adds_a_task = as_person(repo, f'echo "- [ ] b" >> {PLAN}')
    create(repo, ["a"], f'[ "$seen" != a ] || {adds_a_task}').run("build")
    assert (repo.subjects, repo.status) == (["a", "b"], "")


def test_the_push_after_a_repair_holds_up_no_landing(repo):
    repo.create(["a"], {"src/base.txt": "BUG\n"}, push=True).add_remote()
    repo.hook("pre-push", "until git -C $LOG/../project log main --format=%s | grep -qx a; do sleep 0.02; done")
    repo.engine("echo fine > src/base.txt")
    repo.run("build", "--parallel", "2")
    assert repo.git("diff", "origin/main") == ""


def test_a_waiting_note_is_no_part_of_what_a_hook_has_rewritten(repo):
    create(repo, ["a", "b\n  - research: limits"], "hold a noted; [ ! -f hooked ] || exit 1", limits={"attempts": 1})
    repo.hook("pre-commit", """[ -f src/a.txt ] || exit 0; ! mkdir "$LOG/once" || { touch hooked; git add hooked; }""")
    research = f"wait_for 'gate a'; {json_answer(**RESEARCH_FINDINGS)}"
    repo.by_task(b_research=research, b='touch "$LOG/noted"; sleep 2; work; tick')
    repo.run("build", "--parallel", "2", code=4)
    assert ".vralphy/research/limits.md" in repo.tracked
