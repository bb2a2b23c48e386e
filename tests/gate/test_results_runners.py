"""Per-test results from the real JavaScript runners, go and cargo."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.runners.projects import assert_planted_test_fails, failures, gate, outcomes
from vralphy.gate.counts import Counts

pytestmark = pytest.mark.runners
MODULES = Path(__file__).parents[2] / ".runners/node_modules"
COMMANDS = {"jest": "jest -i", "vitest": "vitest run", "mocha": "mocha '*.test.js'", "node:test": "node --test"}
BAIL = {"jest": " --bail", "vitest": " --bail=1", "mocha": " --bail", "node:test": ""}
IMPORTS = {
    "vitest": 'import { describe, it } from "vitest";',
    "node:test": 'const { describe, it } = require("node:test");',
}
JS_SUITE = """describe("group", () => {
  it("bad", () => { throw new Error("no"); });
  it("good", () => {});
  it("good", () => {});
  it.skip("later", () => {});
});"""
BAD, OTHER = "a.test.js::group > bad", "b.test.js::other"
EXPECTED = {BAD: "failed", OTHER: "passed", "a.test.js::group > later": "skipped"}
EXPECTED |= {"a.test.js::group > good": "passed", "a.test.js::group > good #2": "passed"}


def need(is_there, what):
    if not is_there and not os.environ.get("CI"):
        pytest.skip(f"{what} is missing")
    assert is_there, what


@pytest.fixture
def node(repo):
    need(repo.offer("node", "npm") and MODULES.exists(), "node, or what `make test-runners` installs,")
    (repo.root / "node_modules").mkdir()
    for package in MODULES.iterdir():
        (repo.root / "node_modules" / package.name).symlink_to(package)
    repo.env |= {"PATH": f"{repo.bin}:{MODULES}/.bin", "npm_config_update_notifier": "false"}
    repo.write({"package.json": "{}"})
    return repo


def js(runner, **files):
    files = files or {"a": JS_SUITE, "b": 'it("other", () => {});'}
    return {f"{name}.test.js": f"{IMPORTS.get(runner, '')}\n{text}\n" for name, text in files.items()}


@pytest.mark.parametrize("runner", COMMANDS)
def test_javascript_results_through_npm_and_a_planted_test(node, runner):
    result = gate(node, "npm test", js(runner) | {"package.json": json.dumps({"scripts": {"test": COMMANDS[runner]}})})
    assert (outcomes(result), result.counts, result.status) == (EXPECTED, Counts(4, 1), "exit 1"), result.output
    assert (result.tests[OTHER].runner, result.tests[OTHER].file) == (runner, "b.test.js")
    assert_planted_test_fails(node, COMMANDS[runner], result)


@pytest.mark.parametrize("runner", COMMANDS)
def test_javascript_known_failures_and_selection(node, runner):
    command, files = COMMANDS[runner] + BAIL[runner], js(runner) | js(runner, _='require("./nowhere");')
    result = gate(node, f"{command} && touch next", files, known=[BAD, "_.test.js"])
    assert result.green and node.has("next"), result.output
    assert outcomes(result) == EXPECTED | {"_.test.js": "unloadable"}
    assert gate(node, command, known=[BAD]).status == "exit 1"
    result = gate(node, command, only=("_.test.js", "b.test.js"))
    assert (outcomes(result), result.green) == ({"_.test.js": "unloadable", OTHER: "passed"}, False)
    assert gate(node, command, only=("b.test.js",), known=["_.test.js"]).green
    assert not gate(node, command, only=("b.test.js",), known=["_.test.js"], may_pass=False).green


@pytest.mark.parametrize("runner", ["jest", "mocha", "node:test"])  # vitest makes process.exit throw
def test_javascript_leaving_in_mid_run_is_red(node, runner):
    result = gate(node, COMMANDS[runner], js(runner, a='it("leaves", () => process.exit(0));'))
    assert not result.green and "stopped before the end" in result.status


@pytest.mark.parametrize("runner", ["vitest", "mocha", "node:test"])
def test_an_unhandled_error_is_no_known_failure(node, runner):
    throw = 'setTimeout(() => { throw new Error("late"); }, 20);'
    late = f'it("late", () => {{ {throw} }}); it("waits", () => new Promise((go) => setTimeout(go, 200)));'
    late = f"after(() => {{ {throw} }});" if runner == "mocha" else late  # mocha blames the running test
    result = gate(node, COMMANDS[runner], js(runner, a=JS_SUITE + late), known=[BAD])
    assert not result.green and BAD in failures(result)


def test_jest_keeps_its_output_file_threshold_and_bail(node):
    files = js("jest", a='it("bad", () => expect(require("./f")).toMatchInlineSnapshot(`1`));')
    files["f.js"] = "module.exports = () => {\n  return 1;\n};"
    assert gate(node, "jest --json --outputFile=out.json", files, known=["a.test.js::bad"]).green
    assert node.has("out.json")
    threshold = """jest --coverage --coverageThreshold='{"global": {"lines": 100}}'"""
    assert "threshold" in gate(node, threshold, known=["a.test.js::bad"]).output
    result = gate(node, "jest --bail")
    assert (result.status, failures(result)) == ("exit 1", {"a.test.js::bad"})
    assert gate(node, "jest --passWithNoTests nothing").green


def test_vitest_keeps_the_reporters_of_its_settings(node):
    settings = 'export default { test: { reporters: ["junit"], outputFile: "junit.xml" } };'
    result = gate(node, "vitest run", js("vitest") | {"vitest.config.mjs": settings})
    assert (outcomes(result), result.counts) == (EXPECTED, Counts(4, 1)) and node.has("junit.xml")


def test_a_failed_mocha_hook_fails_its_tests(node):
    text = 'describe("g", () => { before(() => { throw new Error(); }); it("x", () => {}); it("y", () => {}); });'
    result = gate(node, "mocha a.test.js", js("mocha", a=text))
    assert (failures(result), result.counts) == ({"a.test.js::g > x", "a.test.js::g > y"}, Counts(2))


def test_a_runner_that_a_javascript_test_starts_records_nothing(node):
    outer = 'it("outer", () => { require("child_process").execSync("mocha b.test.js"); }).timeout(60000);'
    result = gate(node, "mocha a.test.js", js("mocha", a=outer, b='it("inner", () => {});'))
    assert outcomes(result) == {"a.test.js::outer": "passed"}


def test_a_pnpm_workspace_in_the_sandbox(node):
    files = {"pnpm-workspace.yaml": "packages: [one, two]"}
    for name in ("one", "two"):
        files[f"{name}/package.json"] = json.dumps({"name": name, "scripts": {"test": "mocha a.test.js"}})
        files[f"{name}/a.test.js"] = 'it("works", () => {});'
    result = gate(node.with_sandbox(), "pnpm -r test", files, sandbox=True)
    assert (set(result.tests), result.counts) == ({"one/a.test.js::works", "two/a.test.js::works"}, Counts(2))


def test_pytest_through_uv(repo):
    uv = shutil.which("uv", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    need(uv, "uv")
    command = f"{uv} run --offline --no-project --python {sys.executable} python -m pytest"
    assert outcomes(gate(repo, command, {"test_a.py": "def test_a(): pass"})) == {"test_a.py::test_a": "passed"}


def go_file(package, body):
    return f'package {package}\n\nimport "testing"\n\n{body}\n'


GO = {
    "go.mod": "module example.com/m\n\ngo 1.19\n",
    "a/a_test.go": go_file("a", 'func TestBad(t *testing.T) { t.Run("sub", func(t *testing.T) { t.Fail() }) }')
    + "func TestSkip(t *testing.T) { t.Skip() }\n",
    "b/b_test.go": go_file("b", "func TestGood(t *testing.T) {}"),
}
GO_BAD, GO_GOOD = ["a/a_test.go::TestBad", "a/a_test.go::TestBad/sub"], {"b/b_test.go::TestGood": "passed"}
GO_EXPECTED = dict.fromkeys(GO_BAD, "failed") | GO_GOOD | {"a/a_test.go::TestSkip": "skipped"}


@pytest.fixture
def go(repo):
    need(repo.offer("go"), "go")
    repo.env |= {"GOCACHE": str(MODULES.parent / "go-cache"), "GOTOOLCHAIN": "local", "CGO_ENABLED": "0"}
    repo.write(GO)
    return repo


def test_go(go):
    makefile = "test:\n\tgo build $(GOFLAGS) ./...\n\tgo vet ./...\n\tgo test ./...\n"
    result = gate(go, "make", {"Makefile": makefile})
    assert (outcomes(result), result.counts, result.green) == (GO_EXPECTED, Counts(3, 1), False), result.output
    assert gate(go, "go test -failfast ./... && touch next", known=GO_BAD).green and go.has("next")
    assert not gate(go, "go test -json ./...", known=GO_BAD[:1]).green
    assert outcomes(gate(go, "go test ./...", only=("b/b_test.go",))) == GO_GOOD
    assert_planted_test_fails(go, "go test ./...", result)


def test_go_build_errors_early_exits_and_stored_flags(go):
    leaves = 'package c\n\nimport ("syscall"; "testing")\n\nfunc TestLeaves(t *testing.T) { syscall.Exit(0) }\n'
    assert "stopped before the end" in gate(go, "go test ./c", {"c/c_test.go": leaves}).status
    broken = {"d/d_test.go": "//go:build extra\n\n" + go_file("d", "func TestD(t *testing.T) { nowhere() }")}
    assert gate(go, "go env -w GOFLAGS=-tags=extra", name="setup").green
    result = gate(go, "go test ./d", broken)
    assert (outcomes(result), result.green) == ({"example.com/m/d": "unloadable"}, False)


def test_cargo(repo):
    need(shutil.which("rustc") and shutil.which("cc"), "cargo")
    toolchain = subprocess.run(["rustc", "--print", "sysroot"], capture_output=True, text=True).stdout.strip()
    for name in ("cargo", "rustc", "rustdoc"):
        (repo.bin / name).symlink_to(f"{toolchain}/bin/{name}")
    repo.offer("cc", "ld", "as")
    files = {
        "Cargo.toml": '[workspace]\nmembers = ["m"]\n',
        "m/Cargo.toml": '[package]\nname = "m"\nversion = "0.1.0"\nedition = "2021"\n',
        "m/src/lib.rs": "/// ```\n/// m::f();\n/// ```\npub fn f() {}\n#[test]\nfn bad() { panic!() }\n"
        "#[test]\n#[ignore]\nfn later() {}\n",
        "m/tests/it.rs": "#[test]\nfn good() {}\n",
    }
    bad = "m/src/lib.rs::bad"
    result = gate(repo, "cargo test && touch next", files, known=[bad])
    assert result.green and repo.has("next"), result.output
    assert [outcomes(result)[test] for test in (bad, "m/src/lib.rs::later")] == ["failed", "skipped"]
    assert (result.tests["m/tests/it.rs::good"].file, result.counts) == ("m/tests/it.rs", Counts(3, 1))
    result = gate(repo, "cargo test -q --tests --no-fail-fast")
    assert not result.green and len(result.tests) == 3
    assert outcomes(gate(repo, "cargo test --tests", only=("m/tests/it.rs",))) == {"m/tests/it.rs::good": "passed"}
    assert not gate(repo, "cargo test --tests", only=("m/src/lib.rs",)).green
    assert_planted_test_fails(repo, "cargo test --tests --no-fail-fast", result)
    result = gate(repo, "cargo test", {"m/tests/it.rs": "use m::nowhere;"}, known=[bad])
    assert (list(outcomes(result).values()), result.green) == (["unloadable"], False)


def test_mocha_in_parallel(node):
    result = gate(node, "mocha '*.test.js' --parallel --jobs 2", js("mocha"), known=[BAD])
    assert (outcomes(result), result.green) == (EXPECTED, True), result.output


def test_a_linter_in_front_of_the_runner_stops_the_gate_but_no_selection(node):
    node.write({"tools/node_modules/eslint/bin.js": "process.exit(1);", "a.test.js": 'it("good", () => {});'})
    command = "node tools/node_modules/eslint/bin.js && mocha a.test.js"
    assert outcomes(gate(node, command)) == {}
    assert outcomes(gate(node, command, only=("a.test.js",))) == {"a.test.js::good": "passed"}


def test_the_hooks_do_not_count_in_nodes_coverage(node):
    node.write(js("node:test", a='it("good", () => {});'))
    result = gate(node, "node --test --experimental-test-coverage > coverage.txt")
    assert (outcomes(result), ".cjs" in node.read("coverage.txt")) == ({"a.test.js::good": "passed"}, False)
