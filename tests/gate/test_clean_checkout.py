"""Each commit is gated in a checkout that holds its files, the project's environment, and nothing else."""

import pytest

from tests.harness import GUIDE, PLAN, PLANNED, script
from tests.helpers import SUITE_GATE, as_person, create_with_suite, gate_places, long_case

INSTALL = 'echo >> "$LOG/installs"; rm -rf node_modules; mkdir node_modules; cp package.json node_modules/dep'
NODE = {"package.json": "1\n", ".gitignore": "node_modules\n"}


def create_with_dependency(repo, tasks, **config):
    script(repo.bin / "install", INSTALL)
    files = NODE | {"node_modules/dep": "1\n", "t_0.sh": "grep -qx 1 node_modules/dep"}
    return create_with_suite(repo, tasks, files, threads={"setup": "install"}, **config)


def test_an_easy_task_costs_one_call_and_one_clean_gate(repo):
    ran = create_with_suite(repo, ["one", "two"]).run("build", "--json")
    assert (len(repo.calls), gate_places(ran), repo.status) == (2, ["clean"] * 3, "")
    assert repo.git("for-each-ref", "refs/vralphy") == ""
    repo.assert_no_threads_left()


@pytest.mark.long
@pytest.mark.parametrize(
    ("work", "test", "told"),
    [
        ("mkdir build; echo {} > build/schema.json", "test -s build/schema.json", "ignored by git: build/schema.json"),
        long_case("echo x > old/new.log", "test -s old/new.log", "ignored by git: old/new.log"),
        long_case("mkdir -p src/new/uploads; touch src/new/a", "test -d src/new/uploads", "folders: src/new/uploads/"),
        long_case("git init -q pkg; touch pkg/lib", "test -e pkg/lib", "repositories of their own: pkg/"),
        long_case("true", ". ./helper.sh", "the user's files: helper.sh"),
        long_case("true", "test -e old/data.log", "the user's files: old/data.log"),
        long_case(
            "mkdir .venv; touch .venv/leftpad.py",
            "PYTHONPATH=.venv python -c 'import leftpad'",
            "packages that no manifest names: leftpad",
        ),
    ],
)
def test_the_fix_prompt_says_what_the_commit_left_out(repo, work, test, told):
    files = {".gitignore": "build/\n*.log\n", "old/kept": ""}
    create_with_suite(repo, files=files, attempts=2).write({"helper.sh": ":", "old/data.log": "", "new-test": test})
    repo.engine(f"{work}; cp {repo.root}/new-test t_1.sh; tick", "true")
    repo.run("build", code=4)
    assert told in repo.prompt(2)
    repo.assert_green_in_clones(SUITE_GATE)


@pytest.mark.long
def test_a_thread_is_told_too(repo):
    create_with_suite(repo, files={".gitignore": "*.log\n"}, attempts=2).engine("touch a.log; echo 'ls a.log' > t_1.sh")
    repo.run("build", "--parallel=2", code=4)
    assert "ignored by git: a.log" in repo.prompt(2)


@pytest.mark.long
@pytest.mark.parametrize("cure", ["git add -f build/schema.json", ": > .gitignore"])
def test_an_ignored_file_lands_once_the_engine_asks_for_it(repo, cure):
    create_with_suite(repo, files={".gitignore": "build/\n"}, attempts=3)
    work = "mkdir build; echo {} > build/schema.json; echo 'test -s build/schema.json' > t_1.sh; tick"
    repo.engine(work, f"{cure}; echo false > t_2.sh", "rm t_2.sh")
    repo.run("build")
    assert ("build/schema.json" in repo.tracked, repo.status) == (True, "")


@pytest.mark.long
@pytest.mark.parametrize("first", ["red", "green"])
def test_build_output_of_an_earlier_gate_makes_no_later_one_green(repo, first):
    gate = f"mkdir -p out; cp src/* out/; {SUITE_GATE}"
    create_with_suite(repo, ["one", "two"], {".gitignore": "out/\n"}, {"test": gate})
    repo.by_task(
        one=f"work; echo {'false' if first == 'red' else 'true'} > t_1.sh; tick",
        two="rm -f src/one.txt; echo 'test -e out/one.txt' > t_2.sh; tick",
    )
    repo.run("build", code=4)
    assert "t_2.sh" not in repo.tracked
    repo.assert_green_in_clones(gate)


@pytest.mark.long
def test_what_a_red_gate_writes_into_the_environment_is_gone_for_the_next(repo):
    create_with_dependency(repo, ["one", "two"])
    repo.by_task(one="echo 'touch node_modules/x; false' > t_1.sh; tick", two="echo 'ls node_modules/x' > t_2.sh; tick")
    repo.run("build", code=4)
    assert "t_2.sh" not in repo.tracked


@pytest.mark.long
def test_the_environment_is_made_once_and_again_when_a_manifest_changes(repo):
    create_with_dependency(repo, ["one", "two", "three"])
    repo.by_task(two="echo 2 >> package.json; echo 'grep -qx 2 node_modules/dep' > t_2.sh; tick")
    assert gate_places(repo.run("build", "--json")) == ["clean"] * 5
    assert repo.logged("installs") == "\n" * 5  # two for the engine, two for the gate, and one for the last gate


@pytest.mark.long
@pytest.mark.parametrize("mode", [[], ["--parallel=2"], ["--best-of=2"]])
@pytest.mark.parametrize("clean", ["auto", False])
def test_parking_a_new_dependency_puts_the_environment_back(repo, mode, clean):
    create_with_dependency(repo, ["one", "two"], gate={"clean": clean})
    repo.by_task(one="echo 2 > package.json; install; tick")
    repo.run("build", *mode, code=4)
    assert ("src/two.txt" in repo.tracked, repo.read("node_modules/dep"), repo.status) == (True, "1\n", "")


@pytest.mark.long
def test_a_setup_that_builds_the_project_runs_for_every_commit(repo):
    create_with_suite(repo, files={".gitignore": "dist\n"}, threads={"setup": "cp -R src dist"})
    repo.engine("work; echo 'test -e dist/one.txt' > t_1.sh; tick")
    assert gate_places(repo.run("build", "--json")) == ["clean"] * 2


CACHING_GATE = f"mkdir -p target; touch target/.rustc_info.json; cp src/* target; {SUITE_GATE}"


@pytest.mark.long
def test_a_build_cache_stays_and_the_last_commit_passes_without_it(repo):
    seen = 'ls target 2> /dev/null | wc -l >> "$LOG/cached"'
    create_with_suite(repo, ["one", "two"], {".gitignore": "target\n"}, {"test": f"{seen}; {CACHING_GATE}"})
    repo.run("build")
    assert repo.logged("cached").split() == ["0", "1", "2", "0"]


@pytest.mark.long
def test_a_tip_that_passed_only_with_a_cache_is_said_and_repaired(repo):
    create_with_suite(repo, files={".gitignore": "target\n"}, gate={"test": CACHING_GATE})
    repo.engine("mv src/base.txt src/new.txt; echo 'ls target/base.txt' > t_1.sh; tick", "echo base > src/base.txt")
    repo.run("build")
    assert repo.calls == ["build:one", "fix:Make the gate pass"]
    assert "passed only with the build output of earlier gates" in repo.run("report").stdout


@pytest.mark.parametrize(
    "misuse", ["rm -rf .git", "git switch -qc other; git commit -q --allow-empty -m x", "mkdir -p a/b; chmod 0 a"]
)
@pytest.mark.long
def test_a_gate_that_damages_its_checkout_harms_nothing(repo, misuse):
    create_with_suite(repo, ["one", "two"], gate={"test": f"[ ! -f src/one.txt -o -f src/two.txt ] || {{ {misuse}; }}"})
    repo.run("build")
    assert (repo.subjects, repo.status) == (["one", "two"], "")
    assert repo.git("branch") == "* main"


LINT_NOTES = f'! grep -n " $" {GUIDE} {PLAN}'


@pytest.mark.parametrize("note", [GUIDE, long_case(PLAN)])
def test_notes_that_fail_the_gate_never_land_and_stop_no_other_task(repo, note):
    repo.create(
        ["one\n  - check: true", "two"], {GUIDE: "# Guide\n"}, gate={"test": LINT_NOTES}, limits={"attempts": 1}
    )
    repo.by_task(one=f"echo 'a trailing space ' >> {note}; tick")
    repo.run("build", code=4)
    assert (repo.subjects, repo.status) == (["two"], "")
    assert repo.reachable("a trailing space")
    repo.assert_green_in_clones(LINT_NOTES)


def test_a_block_rides_with_the_next_commit_and_only_the_last_stands_alone(repo):
    create_with_suite(repo, ["one", "two", "three"]).by_task(one="mark '!'", three="mark '!'")
    repo.run("build", code=4)
    assert (repo.subjects, repo.gate_runs, repo.status) == (["two", "Block task: three"], 3, "")
    assert repo.git("show", f"HEAD~1:{PLAN}").startswith("- [!] one")


@pytest.mark.parametrize("engine", ["work BUG; tick", long_case("work BUG; tick; git add -A")])
def test_the_users_index_holds_no_attempt_while_it_is_gated(repo, engine):
    repo.create(gate={"test": f'git -C {repo.root} diff --cached --name-only >> "$LOG/staged"; ! grep -rs BUG src'})
    repo.write({"specs/new.md": "# Uncommitted\n"})
    repo.hook("pre-commit", 'git diff --cached --name-only >> "$LOG/hook"')
    repo.engine(engine, "work")
    repo.run("build")
    assert repo.logged("staged") == ""
    assert repo.logged("hook").split() == ["specs/new.md", *[PLANNED, PLAN, "specs/new.md", "src/one.txt"] * 3]


@pytest.mark.long
@pytest.mark.parametrize("proof", ["report", "review"])
def test_an_edit_during_the_gate_stays_and_joins_no_commit(repo, proof):
    repo.env["VRALPHY_GATE_PROOF"] = proof
    edit = as_person(repo, "echo mine > src/base.txt; echo new > note")
    repo.create(["one", "two"], gate={"test": f"[ ! -f src/one.txt ] || {edit}"}).run("build")
    assert (repo.git("show", "HEAD:src/base.txt"), repo.status) == ("base", " M src/base.txt\n?? note")
    assert repo.read("src/base.txt") == "mine\n"


def test_the_fix_prompt_names_files_as_the_engine_finds_them(repo):
    repo.create(gate={"test": "! grep -rs BUG $PWD/src"}).engine("work BUG; tick", "work")
    repo.run("build")
    assert "<output>\nsrc/one.txt:BUG" in repo.prompt(2)


@pytest.mark.long
def test_a_gate_that_looks_only_at_uncommitted_changes_sees_the_commits(repo):
    repo.create(gate={"test": "! git diff HEAD | grep BUG"}, limits={"attempts": 1}).engine("work BUG; tick")
    repo.run("build", code=4)
    assert "src/one.txt" not in repo.tracked


@pytest.mark.long
def test_new_attributes_apply_to_files_that_did_not_change(repo):
    create_with_suite(repo).engine("echo '*.sh text eol=crlf' > .gitattributes; work; tick")
    repo.run("build", code=4)
    repo.assert_green_in_clones(SUITE_GATE)


@pytest.mark.long
def test_an_ignored_file_of_an_earlier_task_is_named_too(repo):
    create_with_suite(repo, ["one", "two"], {".gitignore": "data/\n"}, attempts=2)
    repo.engine("work; mkdir data; touch data/schema; tick", "echo 'ls data/schema' > t_2.sh; tick", "true")
    repo.run("build", code=4)
    assert "ignored by git: data/" in repo.prompt(3)


@pytest.mark.long
def test_the_user_hears_that_a_sparse_checkout_limits_the_gate(repo):
    create_with_suite(repo, files={"far/file": ""}).git("sparse-checkout", "set", "src", "specs", ".vralphy")
    assert "your checkout is sparse" in repo.run("build").stdout


@pytest.mark.long
@pytest.mark.parametrize("file", ["node_modules/dep", ".venv/pyvenv.cfg"])
def test_installed_packages_that_the_gate_needs_are_named_and_stay_to_the_end(repo, file):
    folder = file.partition("/")[0]
    repo.create(files={".gitignore": f"{folder}\n", file: ""}, gate={"test": f"cat {file}"})
    assert f"passes only with your {folder}/" in repo.run("build").stdout
    assert repo.calls == ["build:one"]


@pytest.mark.long
def test_a_copied_link_to_the_users_code_leads_to_the_checkouts(repo):
    gate, threads = {"test": "! grep -r BUG node_modules/lib/"}, {"copy": ["node_modules"]}
    repo.create(files={".gitignore": "node_modules\n", "node_modules/dep": ""}, gate=gate, threads=threads)
    (repo.root / "node_modules/lib").symlink_to(repo.root / "src")
    repo.engine("work BUG; tick", "work")
    repo.run("build")
    assert (repo.calls, repo.read("src/one.txt") != "BUG\n") == (["build:one", "fix:one"], True)


@pytest.mark.long
def test_a_committed_link_to_the_users_code_is_refused(repo):
    (repo.root / "lib").symlink_to(repo.root / "src")
    assert "make the link relative" in repo.create().run("build", code=1).stderr
