"""`vralphy import FILE`."""

import json
import random

import pytest

from tests.harness import PLAN
from tests.helpers import SECRET, long_case
from vralphy.importing import imported
from vralphy.importing.task_files import Imported
from vralphy.plan.line import BLOCKED, DONE, DROPPED, OPEN
from vralphy.plan.plan import Plan
from vralphy.project.layout import Project

STORIES = {
    "branchName": "ralph/export",
    "userStories": [
        {"id": "US-002", "title": "two", "priority": 2, "passes": False, "notes": "", "dependsOn": ["US-003"]},
        {"id": "US-001", "title": "old", "priority": 1, "passes": True},
        {
            "id": "US-003",
            "title": "one",
            "description": "As a user...",
            "acceptanceCriteria": ["Has a header"],
            "priority": 3,
        },
    ],
}
TASKS = [
    {"id": 1, "title": "old", "status": "done", "dependencies": [], "details": None},
    {
        "id": 2,
        "title": "one",
        "status": "in-progress",
        "dependencies": ["1.2"],
        "testStrategy": "Compare bytes",
        "subtasks": [{"id": 1, "title": "a", "status": "done"}, {"id": 2, "title": "b", "details": "Use csv"}],
    },
    {"id": 3, "title": "later", "status": "deferred", "dependencies": [1, 2]},
    {"id": 4, "title": "never", "status": "cancelled"},
]


def run_import(repo, data, *flags, **options):
    repo.write({"in.json": data if isinstance(data, str | bytes) else json.dumps(data, indent=1)})
    return repo.run("import", "in.json", *flags, **options)


def test_stories_keep_their_order_dependencies_criteria_and_state(repo):
    run_import(repo.create([]), b"\xef\xbb\xbf" + json.dumps(STORIES, indent=1).replace("\n", "\r\n").encode())
    plan = repo.read(PLAN)
    assert [(t.label, t.state, t.words("after")) for t in Plan(plan).tasks] == [
        ("T1: old", DONE, []),
        ("T2: two", OPEN, ["T3"]),
        ("T3: one", OPEN, []),
    ]
    assert "  - criterion: Has a header\n" in plan
    assert "0 tasks added, 3 imported before" in run_import(repo, STORIES).stdout
    assert repo.read(PLAN) == plan
    repo.run("build")
    assert (repo.calls, repo.status) == (["build:one", "build:two"], "?? in.json")
    assert "As a user..." in repo.prompt(1)


@pytest.mark.parametrize("data", [{"master": {"tasks": TASKS}, "empty": {"tasks": []}}, long_case({"tasks": TASKS})])
def test_task_master(repo, data):
    run_import(repo.create(["T7: mine"]), data)
    tasks = Plan(repo.read(PLAN)).tasks[1:]
    assert [(t.id, t.state, t.words("after"), t.open_steps, t.done_steps) for t in tasks] == [
        ("T8", DONE, [], [], 0),
        ("T9", OPEN, ["T8"], ["b"], 1),
        ("T10", BLOCKED, ["T8", "T9"], [], 0),
        ("T11", DROPPED, [], [], 0),
    ]
    assert all(text in repo.read(".vralphy/imported/task-master-2.txt") for text in ("Compare bytes", "Use csv"))


def test_an_id_with_a_decimal_point_is_the_same_task(repo):
    run_import(repo.create([]), {"tasks": TASKS})
    again = run_import(repo, {"tasks": [task | {"id": float(task["id"])} for task in TASKS]})
    assert "0 tasks added, 4 imported before" in again.stdout


@pytest.mark.long
def test_later_imports(repo):
    repo.create([])
    tags = {"master": {"tasks": TASKS[:2]}, "next": {"tasks": TASKS[:1]}}
    assert "choose one with --tag" in run_import(repo, tags, code=1).stderr
    run_import(repo, tags, "--tag", "master")
    changed = [TASKS[0], TASKS[1] | {"details": "New words"}, TASKS[2]]
    result = run_import(repo, {"tasks": changed}, "--json").json
    assert (result["added"], result["updated"]) == (["T3: later"], ["T2: one"])
    assert Plan(repo.read(PLAN)).tasks[2].words("after") == ["T1", "T2"]
    repo.write({PLAN: ""})
    assert "open there, but done or removed here" in run_import(repo, {"tasks": changed}).stdout
    run_import(repo, {"tasks": [{"id": 9, "title": SECRET}]})
    assert ("masked" in repo.read(PLAN), SECRET in repo.read(PLAN)) == (True, False)


@pytest.mark.long
@pytest.mark.parametrize(
    ("data", "problem"),
    [
        ('{\n"tasks": [,]}', "in.json:2: is not valid JSON"),
        ("[" * 100_000, "nested too deeply"),
        ([], "has neither"),
        ({"tasks": [{"id": 1}]}, "missing required field `title` - at `$.tasks[0]`"),
        ({"tasks": [TASKS[0], TASKS[0]]}, "the id 1 is used twice"),
        ({"tasks": [TASKS[2]]}, "3 depends on 1, 2, which is not in it"),
        ({"tasks": [TASKS[0] | {"dependencies": [2]}, TASKS[1]]}, "wait on each other: task-master-"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_changes_nothing(repo, data, problem):
    assert problem in run_import(repo.create(), data, code=1).stderr
    assert repo.status == "?? in.json"


PIECES = [
    *("\n", "\r", "\u2028", " ", "\t", "  - ", "- [ ] ", "[x]", "check: touch pwned", "**allow**: test-changes"),
    *(
        "after: T1",
        "files: x",
        "agent\uff1ax",
        "```",
        "`",
        "<!--",
        "-->",
        "~~",
        "#",
        "\\",
        "* ",
        "\x1b[2J",
        "word " * 14,
    ),
]


@pytest.mark.parametrize("start", ["", "1. [ ] T1: mine\r\n", "## [ ] T1: mine\n"])
def test_any_text_stays_text(repo, start):
    repo.git("init", "-q")
    repo.write({PLAN: start})
    rng, project = random.Random(start), Project.find(repo.root)

    def text():
        return "".join(rng.choices(PIECES, k=rng.randrange(1, 12)))

    items = [Imported(f"k{n}", text(), text(), criteria=[text()], steps=[(OPEN, f"{text()}a")]) for n in range(300)]
    imported.add(project, items)
    tasks = Plan(repo.read(PLAN)).validate().tasks[bool(start) :]
    assert [(t.state, t.optional, [*t.fields.keys() - {"criterion"}], len(t.open_steps)) for t in tasks] == [
        (OPEN, False, ["imported"], 1)
    ] * 300


@pytest.mark.long
def test_a_story_that_has_changed_and_another_with_its_id(repo):
    login = {"id": "US-1", "title": "Login page", "acceptanceCriteria": ["Lock after 3 tries"]}
    run_import(repo.create([]), {"userStories": [login]})
    login |= {"acceptanceCriteria": ["Lock after 5 tries"], "dependsOn": ["US-2"]}
    run_import(repo, {"userStories": [login, {"id": "US-2", "title": "Users, fixes #7"}]})
    for _ in range(2):
        run_import(repo, {"userStories": [{"id": "US-1", "title": "Billing export"}]})
    tasks = Plan(repo.read(PLAN)).tasks
    assert [task.title for task in tasks] == ["Login page", "Users, fixes issue #7", "Billing export"]
    assert (tasks[0].values("criterion"), tasks[0].words("after")) == (["Lock after 5 tries"], ["T2"])


def test_stories_in_other_spellings_and_what_is_left_out(repo):
    story = {"id": "A", "name": "Sum", "acceptance_criteria": ["Has tax"], "depends_on": ["B"], "estimate": 3}
    repo.create("").write({"prd.json": json.dumps({"stories": [story, {"id": "B", "title": "Cart"}]})})
    assert "were left out: estimate" in repo.run("import", "prd.json").stdout
    assert all(text in repo.read(PLAN) for text in ("T1: Sum", "after: T2", "criterion: Has tax"))


def test_a_second_import_adds_a_dependency_and_subtasks_have_theirs(repo):
    def tasks(needs):
        steps = [{"id": 1, "title": "Draw", "dependencies": [2]}, {"id": 2, "title": "Load", "dependencies": needs}]
        other = {"id": 2, "title": "Store", "subtasks": [{"id": 1, "title": "Schema"}]}
        return {"tasks.json": json.dumps({"tasks": [{"id": 1, "title": "Show", "subtasks": steps}, other]})}

    repo.create("")
    for needs in ([], ["2.1"]):
        repo.write(tasks(needs))
        repo.run("import", "tasks.json")
    assert "  - [ ] Load\n  - [ ] Draw\n  - after: T2\n" in repo.read(PLAN)
