"""Workflows on the four promises: the gate, commands, permissions, signals and resuming."""

import os
import signal
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.harness import PLAN, is_running, wait_for
from tests.helpers import json_answer, recorded_stream
from tests.workflows import outputs, prepare, run, titles
from vralphy.prose.quoting import script
from vralphy.prose.values import WorkflowError


@pytest.mark.long
def test_a_change_lands_on_green_and_is_an_error_on_red(repo):
    text = """
        session "echo fine > src/a; echo Subject: Add a"
        session "[ $VRALPHY_PHASE = fix ] && echo mended > src/b || echo BUG > src/b"
        try:
          session "echo BUG$N > src/c"
        catch as e:
          output error = e
        """
    error = run(repo, text, limits={"attempts": 2})["error"]
    assert "`vralphy restore 1` brings its work back\nsrc/c:BUG5" in error
    assert (repo.subjects[0], repo.read("src/b"), repo.has("src/c"), repo.status) == ("Add a", "mended\n", False, "")
    repo.assert_never_red()
    report = repo.run("report").stdout
    assert "vralphy restore 1" in report and "The workflow's error" in report


@pytest.mark.long
def test_a_commands_changes_are_gated_too(repo):
    text = """
        output printed = shell "echo out; echo noise >&2; echo 2 > src/version"
        try:
          shell "echo BUG > src/x"
        catch:
          try:
            shell "echo fine > src/y; git add -A; git commit -qnm mine && git push origin main"
          catch as e:
            output refused = e
        shell "git tag -am Two v2 && git push -q origin main v2"
        """
    command, remote = prepare(repo, text), repo.add_remote()
    repo.hook("pre-push", 'echo ran >> "$LOG/hook"')
    result = outputs(repo.run(*command, "--json"))
    assert (result["printed"], "may not commit" in result["refused"], repo.logged("hook")) == ("out", True, "ran\n")
    assert (len(repo.subjects), repo.read("src/version"), repo.status) == (1, "2\n", "")
    assert repo.git("-C", str(remote), "rev-parse", "v2^{}") == repo.git("rev-parse", "main")
    repo.assert_never_red()


def test_values_reach_a_command_as_data(repo):
    text = """
        input evil: "text"
        let words = ["a b", evil]
        shell "printf '<%s>' {evil} '{evil}' \\"{evil}\\" {words} ${LANG}"
        """
    evil = "$(touch pwned); `touch pwned` ' \" * \\"
    assert run(repo, text, "--input", f"evil={evil}") == {"result": f"<{evil}>" * 3 + f"<a b><{evil}><C.UTF-8>"}
    assert repo.subjects == []


@given(
    st.text(" \n\t'\"`$()*;\\&|{}a", max_size=12),
    st.sampled_from(
        [
            "printf %s @",
            "printf %s '@'",
            'printf %s "@"',
            'printf %s "$(printf %s. @)"',
            "printf %s \\'@",
            "# don't\nprintf %s @",
            "cat <<'A'\nA\nprintf %s @",
        ]
    ),
)
def test_any_value_is_one_word_in_any_quotes(value, form):
    before, after = form.split("@")
    command, variables = script([(before, False), (value, True), (after, False)])
    variables["PATH"] = os.defpath
    printed = subprocess.run(["/bin/sh", "-c", command], env=variables, capture_output=True, text=True).stdout
    assert printed == "'" * ("\\" in form) + value + "." * ("." in form)


@pytest.mark.long
def test_build_runs_the_loop_and_blocked_work_is_an_error(repo):
    text = f"""
        output first = build
        shell "echo '- [!] stuck' >> {PLAN}"
        try:
          build
        catch as e:
          output second = e
        """
    result = run(repo, text, tasks=["one", "two"])
    assert result == {
        "first": "every task is done and the gate is green; no test or scenario shows 1 of the criteria",
        "second": "only blocked work is left: 1 task",
    }
    assert (repo.subjects[:2], repo.status) == (["one", "two"], "")


@pytest.mark.long
def test_permissions(repo):
    text = """
        agent reader:
          permissions:
            write: []
        agent scribe:
          permissions:
            write: ["docs/**"]
        output seen = session: reader
          prompt: "echo changed > src/base.txt; echo looked"
        session: scribe
          prompt: "mkdir -p docs; echo ok > docs/a; [ $VRALPHY_PHASE = fix ] && rm src/x || touch src/x"
        """
    assert run(repo, text) == {"seen": "looked"}
    assert "it may write to docs/**, but changed src/x" in repo.prompt(3)
    assert (repo.read("src/base.txt"), "docs/a" in repo.tracked, repo.has("src/x")) == ("base\n", True, False)


@pytest.mark.long
def test_tiers_tools_and_budgets_reach_the_engine(repo):
    text = """
        import "lint" from "./lint"
        agent small:
          model: haiku
          skills: ["lint"]
          permissions:
            bash: deny
        session: small
          prompt: "a"
        session: small
          prompt: "b"
          model: sonnet
        repeat 99:
          session "c"
        """
    command = prepare(repo, text, engine="claude")
    repo.write({"../lint/SKILL.md": ""})
    repo.pose_as("claude")
    repo.engine(default=recorded_stream("success"))
    assert "reached the limit of 5,000 tokens" in repo.run(*command, "--max-tokens", "5000", code=3).stdout
    models = [repo.logged(f"{n}.argv").split("--model\n")[1].split()[0] for n in (1, 2, 3)]
    assert (models, len(repo.calls) < 10) == (["haiku", "sonnet", "opus"], True)
    assert ("--disallowedTools\nBash" in repo.logged("1.argv"), "lint/SKILL.md" in repo.prompt(1)) == (True, True)


CLEAN_UP = """
    session "echo first"
    try:
      session "[ -f src/half ] && echo resumed || (echo half > src/half; hang)"
    finally:
      session "[ -f $LOG/slow ] && hang; ls src > $LOG/seen"
    """


@pytest.mark.long
def test_finally_runs_on_ctrl_c_and_the_work_resumes(repo):
    command = prepare(repo, CLEAN_UP)
    process, pid = repo.start_until_hanging(*command)
    process.send_signal(signal.SIGINT)
    assert (process.wait(30), is_running(pid), repo.logged("seen"), repo.status) == (130, False, "base.txt\n", "")
    assert "To go on: vralphy run ../flow.prose" in repo.run("report").stdout
    assert outputs(repo.run(*command, "--json")) == {"result": "resumed"}
    assert (titles(repo).count("echo first"), repo.logged("seen")) == (1, "base.txt\nhalf\n")


@pytest.mark.long
def test_a_second_ctrl_c_skips_finally(repo):
    process, first = repo.start_until_hanging(*prepare(repo, CLEAN_UP))
    (repo.log / "slow").touch()
    process.send_signal(signal.SIGINT)
    second = wait_for(lambda: (pid := repo.logged("hanging").strip()) != str(first) and pid)
    process.send_signal(signal.SIGINT)
    assert (process.wait(30), is_running(second), repo.reachable("half")) == (130, False, True)


@pytest.mark.long
def test_after_a_crash_nothing_finished_is_done_again(repo):
    text = """
        let a = session "echo a > src/a; echo A$N"
        try:
          session "exit 1"
        catch:
          shell "echo >> $LOG/commands"
        let race = parallel ("first"):
          session "touch $LOG/slow; sleep 600"
          session "wait_for slow; echo quick"
        parallel:
          b = if **true**:
            session "echo b > src/b; echo B"
          c = session "[ -f $LOG/again ] && echo C || (until [ -f $LOG/../*/src/b ]; do sleep .1; done; hang)"
        output all = [a, race, b, c]
        """
    command = prepare(repo, text)
    process, _ = repo.start_until_hanging(*command)
    process.kill()
    before = len(repo.calls)
    (repo.log / "again").touch()
    assert outputs(repo.run(*command, "--json")) == {"all": ["A1", "quick", "B", "C"]}
    assert (len(repo.calls), repo.logged("commands"), len(repo.subjects)) == (before + 1, "\n", 2)
    repo.assert_no_threads_left()
    repo.write({"../flow.prose": 'session "echo a > src/a; echo A$N"'})
    assert outputs(repo.run(*command, "--json")) == {"result": f"A{before + 2}"}  # a run that ended is forgotten


@pytest.mark.parametrize("hook", ["pre-commit", "post-commit"])
@pytest.mark.long
def test_a_crash_around_the_commit_lands_the_session_once(repo, hook):
    command = prepare(repo, 'session "echo x > src/x; echo answer"')
    repo.hook(hook, '[ -f "$LOG/hanging" ] || [ ! -f src/x ] || { echo $$ > "$LOG/hanging"; sleep 600; }')
    repo.start_until_hanging(*command)[0].kill()
    assert outputs(repo.run(*command, "--json")) == {"result": "answer"}
    assert (len(repo.subjects), len(repo.calls), repo.status) == (1, 1 + (hook == "pre-commit"), "")


@pytest.mark.long
def test_pause_and_stop_act_between_sessions(repo):
    command = prepare(repo, 'repeat 3 as i:\n  session "echo $$ > $LOG/hanging; wait_for go{i}"', tasks="")
    process, _ = repo.start_until_hanging(*command)
    repo.run("pause")
    (repo.log / "go0").touch()
    wait_for(lambda: "paused" in repo.run("status").stdout)
    repo.run("resume")
    wait_for(lambda: len(repo.calls) == 2)
    repo.run("stop")
    (repo.log / "go1").touch()
    assert (process.wait(30), len(repo.calls)) == (3, 2)


@pytest.mark.long
def test_a_workflow_that_only_reads_needs_no_gate_plan_or_commit(repo):
    repo.git("init", "-q")
    repo.write({"hello.prose": 'session "hello"', "main.py": "", "../home/.config/vralphy/config.toml": ""})
    repo.pose_as("codex")
    repo.engine(default=recorded_stream("success", "codex"))
    assert "result:\nAll done." in repo.run("run", "hello", "-q").stdout


@pytest.mark.long
def test_the_packaged_workflows(repo):
    repo.create(files={".vralphy/workflows/own.prose": '# Mine\nsession "x"'})
    assert list(repo.run("run", "--json").json["workflows"]) == ["fix", "own", "review", "ship"]
    assert "--input command=...  a shell command" in repo.run("run", "fix", code=2).stderr
    repo.engine("echo 1 > src/x", "echo 2 > src/x")
    assert outputs(repo.run("run", "fix", "--input", "command=grep 2 src/x", "--json")) == {
        "result": "`grep 2 src/x` passes"
    }
    assert len(repo.subjects) == 2
    cases = {
        "build:*": "work; tick",
        "*:Bring*": f"echo '- [ ] two' >> {PLAN}",
        "*:Merge*": "[ -f src/fixed ] && echo clean || echo a bug",
        "*:Fix*": "touch src/fixed",
        "judge:*": f"[ -f src/fixed ] && {json_answer(verdict=False)} || {json_answer(verdict=True)}",
    }
    repo.engine(
        default=f"case $VRALPHY_PHASE:$VRALPHY_TASK in {' '.join(f'{k}) {v};;' for k, v in cases.items())} esac"
    )
    assert outputs(repo.run("run", "ship", "--branch", "work", "--json")) == {"findings": "clean"}
    assert repo.subjects[2:] == ["one", "two", "Fix what the review found"]
    assert len(repo.prompts_with("+++ b/src/two.txt")) == 6


def test_values_in_here_documents_and_arithmetic():
    def printed(form, value):
        before, after = form.split("@")
        command, variables = script([(before, False), (value, True), (after, False)])
        return subprocess.check_output(["bash", "-c", command], env=variables | {"PATH": os.defpath}, text=True)

    assert printed("cat <<-EOF\nit's: @\n\tEOF", "a  $(b)") == "it's: a  $(b)\n"
    assert printed('echo "$(( ((1)) + @ ))"', "41") == "42\n"
    for form in ("echo $(( ((1)) + @ ))", '[[ "@" -gt 1 ]]', "cat <<'EOF'\n@\nEOF"):
        with pytest.raises(WorkflowError):
            printed(form, "a[$(true)]")


@pytest.mark.long
def test_a_result_is_not_reused_once_its_commit_or_its_evidence_is_gone(repo):
    text = """
        session "echo 1 > src/a"
        const target = "old"
        if **true**:
          session "[ -f $LOG/again ] || hang"
        """
    command = prepare(repo, text)

    def interrupt():
        process, _ = repo.start_until_hanging(*command)
        process.terminate()
        process.wait(30)

    interrupt()
    repo.git("reset", "-q", "--hard", "HEAD~1")
    interrupt()
    repo.write({"../flow.prose": repo.read("../flow.prose").replace("old", "new"), "../log/again": ""})
    repo.run(*command)
    assert (titles(repo).count("echo 1 > src/a"), titles(repo).count("Decide: true"), repo.has("src/a")) == (2, 3, True)


@pytest.mark.long
def test_finally_runs_its_commands_when_the_budget_is_spent(repo):
    text = """
        try:
          session "hang"
        finally:
          let note = session "echo late"
          if **true**:
            "never"
          shell "echo cleaned{note} > $LOG/end"
        """
    repo.run(*prepare(repo, text), "--max-time", "2s", code=3)
    assert (repo.logged("end"), len(repo.calls)) == ("cleaned\n", 1)


@pytest.mark.long
def test_build_works_from_a_spec_that_a_session_wrote(repo):
    run(repo, 'session "echo Quokkas hop. > specs/one.md"\nbuild')
    assert ("Quokkas hop." in repo.prompt(2), "specs/one.md" in repo.tracked, repo.status) == (True, True, "")


@pytest.mark.long
def test_finally_runs_when_paused_branches_are_stopped(repo):
    text = """
        try:
          parallel:
            session "echo $$ > $LOG/hanging; wait_for go" -> session "echo never"
            shell "false"
              retry: 99
              backoff: "linear"
        finally:
          shell "touch $LOG/cleaned"
        """
    repo.env["VRALPHY_LIMITS_BACKOFF"] = "0.5s"
    process, _ = repo.start_until_hanging(*prepare(repo, text))
    repo.run("pause")
    (repo.log / "go").touch()
    wait_for(lambda: "paused" in repo.run("status").stdout)
    repo.run("stop")
    assert (process.wait(30), repo.has("../log/cleaned"), len(repo.calls)) == (3, True, 1)
    repo.assert_no_threads_left()


def test_a_command_sees_a_sessions_change_to_the_plan_committed(repo):
    text = f'session "echo \'- [ ] more\' >> {PLAN}"\nshell "git status --porcelain; git show HEAD:{PLAN}"'
    assert run(repo, text) == {"result": "- [ ] one\n- [ ] more"}
