"""`status`."""


def test_status_before_and_after_a_run(repo):
    repo.create("- [x] a\n- [ ] T2: b\n- [!] c\n  - blocked: ask Kim\n")
    status = repo.run("--json", "status").json
    assert (status["tasks"], status["next"], status["last_run"]) == ({"open": 1, "done": 1, "blocked": 1}, "b", None)
    repo.run("build", code=4)
    text = repo.run("status", "-C", str(repo.root / "src"), cwd=repo.home).stdout
    for expected in ("0 open, 2 done, 1 blocked", "c: ask Kim", "finished", "1 commit;", "exit 4"):
        assert expected in text
