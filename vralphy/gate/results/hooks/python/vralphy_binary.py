"""Runs one test binary in place of `go test` or `cargo test`, and records the results that it prints."""

import os
import re
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from vralphy_records import open_run

OUTCOMES = {"PASS": "passed", "ok": "passed", "FAIL": "failed", "FAILED": "failed"}
GO_RESULT = re.compile(r"--- (PASS|FAIL|SKIP): (\S+) \([\d.]+s\)")
GO_VERBOSE = re.compile(r"=== (RUN|PAUSE|CONT|NAME) | *--- (PASS|SKIP): ")
RUST_START = re.compile(r"test (\S+)(?: - should panic)? \.\.\. ")
RUST_RESULT = re.compile(r"(?:^|\.\.\. )(ok|FAILED|ignored)(, .*)?$")


def output_lines(argv, status, merge_stderr):
    """Run a program, yield its lines, and append its exit code to the list `status`.

    The output goes through a file, since a daemon that a test starts could hold a pipe open for ever.
    """
    with tempfile.NamedTemporaryFile("ab") as sink, open(sink.name, "rb") as source:
        process = subprocess.Popen(argv, stdout=sink, stderr=sink if merge_stderr else None, close_fds=False)
        rest = b""
        while not status:
            with suppress(subprocess.TimeoutExpired):
                status.append(process.wait(0.1))
            *lines, rest = (rest + source.read()).split(b"\n")
            yield from (line.decode(errors="surrogateescape") + "\n" for line in lines)
            sys.stdout.flush()
        yield rest.decode(errors="surrogateescape")


def run_go(run, binary, args, status):
    """Run a go test binary. Returns whether it reached its end, and whether nothing but tests failed it."""
    files = {}
    for path in Path().glob("*_test.go"):
        names = re.findall(r"^func (\w+)\(", path.read_text(errors="replace"), re.MULTILINE)
        files.update(dict.fromkeys(names, run.relative(str(path))))
    if run.only and os.path.dirname(run.relative("any")) not in map(os.path.dirname, run.only):
        sys.exit(run.status_of_selection())
    is_verbose = any(arg.startswith("-test.v") and arg != "-test.v=false" for arg in args)
    args = [arg for arg in args if not (run.keeps_going and arg.startswith("-test.failfast"))]
    started = False
    ended = False
    run.write("begin")
    argv = [binary, *args] if is_verbose else [binary, "-test.v", *args]
    for line in output_lines(argv, status, merge_stderr=True):
        if "=== RUN " in line:
            started = True
        if line.strip("\x16\n") in ("PASS", "FAIL"):
            ended = True
        if found := GO_RESULT.search(line):
            word, test = found.groups()
            file = files.get(test.split("/")[0])
            if file is not None:
                run.record(OUTCOMES.get(word, "skipped"), file, test)
        if is_verbose or not GO_VERBOSE.match(line):
            sys.stdout.write(line)
    return ended or not started, status == [1]


def sources_of(run, binary):
    """The files of a cargo target, the main one first. cargo lists them from the workspace's root."""
    with suppress(OSError, TypeError, StopIteration):
        listed = re.search(r": (.+)", Path(binary + ".d").read_text())[1]
        names = [name.replace("\\ ", " ") for name in re.findall(r"(?:\\ |\S)+", listed)]
        root = next(folder for folder in (Path.cwd(), *Path.cwd().parents) if (folder / names[0]).is_file())
        return [run.relative(str(root / name)) for name in names]
    return []


def run_cargo(run, binary, args, status):
    """Run a cargo test binary. Returns whether it reached its end, and whether nothing but tests failed it."""
    sources = sources_of(run, binary)
    file = sources[0] if sources else ""
    # Skip a binary without selected files only if it may exit 0, since cargo stops at the first one that fails.
    if sources and run.only and run.only.isdisjoint(sources) and run.status_of_selection() == 0:
        sys.exit(0)
    args = [arg for arg in args if arg not in ("-q", "--quiet")]  # quiet output names only the failures
    results = {}
    name = None
    started = False
    summary = None
    run.write("begin")
    for line in output_lines([binary, *args], status, merge_stderr=False):
        sys.stdout.write(line)
        if re.match(r"running \d+ tests?$", line):
            started = True
        summary = re.match(r"test result: .* (\d+) failed;", line) or summary
        if found := RUST_START.match(line):
            name = found[1]
        if name and (found := RUST_RESULT.search(line)):  # with --nocapture, the test's output comes in between
            results[name] = OUTCOMES.get(found[1], "skipped")
    for name, outcome in results.items():
        run.record(outcome, file, name)
    ended = summary or not started
    only_tests_failed = summary and int(summary[1]) == len(run.failed) and status == [101]
    return ended, only_tests_failed


def main(locale, binary, *args):
    os.environ["LC_CTYPE"] = locale  # Python changes this at start-up if the locale is C
    if not locale:
        del os.environ["LC_CTYPE"]
    is_go = binary.endswith(".test")
    run = open_run("go" if is_go else "cargo")
    if run:
        run.hide()
    is_other_mode = any(re.match(r"--list|--bench|-test\.(list|fuzz)\b", arg) for arg in args)
    if not run or "NEXTEST" in os.environ or is_other_mode:
        os.execv(binary, [binary, *args])
    sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    status = []
    run_binary = run_go if is_go else run_cargo
    ended, only_tests_failed = run_binary(run, binary, args, status)
    if ended:
        run.write("end")
    if ended and only_tests_failed and run.has_only_known_failures():
        return 0
    if status[0] < 0:
        print(f"the test binary was ended by signal {-status[0]}")
    return status[0] if status[0] >= 0 else 128 - status[0]


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
