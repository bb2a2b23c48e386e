"""Collecting results changes no verdict, also where a task runner caches successes."""

import json

import pytest

from tests.gate.test_results_runners import node  # noqa: F401 (a fixture)
from tests.harness import script
from tests.helpers import BREAK_CALC, CALC, NO_IF_IT_SHRINKS, ONE_ATTEMPT, PYTEST_GATE, add_feature, append, create_calc

# It runs the tests of each folder that it is given, unless they have passed on the same files.
RUN_MANY = """
for package; do
  key=$LOG/passed-$(cat $package/*.py | cksum | tr -d ' ')
  [ -e "$key" ] && continue
  (cd $package && python -B -m pytest -q -p no:cacheprovider) || exit 1
  touch "$key"
done
"""


def create_with_cache(repo, tasks):
    files = {f"{package}/{name}": f"{text}# {package}\n" for package in ("a", "b") for name, text in CALC.items()}
    script(repo.bin / "run-many", RUN_MANY)
    repo.offer("cksum")
    return create_calc(repo, tasks, files, {"test": "run-many a b"}).reviewer(default=NO_IF_IT_SHRINKS)


@pytest.mark.long
def test_a_package_that_did_not_run_is_unknown_and_its_tests_are_still_guarded(repo):
    create_with_cache(repo, ["one", "two", "three"]).by_task(
        one=f"tick; cd a; {add_feature()}",
        two=f"tick; cd b; {BREAK_CALC}",
        three=f"tick; cd b; {BREAK_CALC}; sed -i '/def test_three/,$d' test_calc.py",
    )
    ran = repo.run("build", "--json", code=4)
    assert [event["proof"] for event in ran.events("committed") if event["proof"]] == ["tests"]
    assert "gone or skipped: b/test_calc.py::test_three" in ran.events("attempt_failed")[-1]["reason"]
    assert "2 * x" in repo.read("b/calc.py")


@pytest.mark.long
def test_a_first_gate_that_only_the_hooks_make_red_runs_without_them(repo):
    create_calc(repo, gate={"test": f'[ -z "$PYTHONPATH" ] || exit 1; {PYTEST_GATE}'}).engine(f"{add_feature()}; tick")
    assert ("green only without the hooks" in repo.run("build").stdout, repo.calls) == (True, ["build:one"])


def javascript_package(name, uses=""):
    source = f'exports.value = () => require("../{uses}").value();' if uses else "exports.value = () => 1;"
    manifest = {"name": name, "version": "1.0.0", "scripts": {"test": "node --test"}}
    return {
        f"{name}/package.json": json.dumps(manifest | {"dependencies": {uses: "*"} if uses else {}}),
        f"{name}/index.js": f"{source}\n",
        f"{name}/index.test.js": js_test(
            "value", 'require("./index.js").value() > 0' + " && require('.').value() < 2" * bool(uses)
        ),
    }


def js_test(title, condition):
    return f'require("node:test").test("{title}", () => require("assert").ok({condition}));\n'


@pytest.mark.runners
@pytest.mark.parametrize("command", ["nx run-many -t test", "turbo run test"])
def test_under_a_real_task_runner(node, command):  # noqa: F811
    workspace = {"name": "all", "packageManager": "npm@10.0.0", "workspaces": ["base", "user", "apart"]}
    packages = {name: {"name": name, "version": "1.0.0"} for name in workspace["workspaces"]}
    links = {f"node_modules/{name}": {"resolved": name, "link": True} for name in packages}
    files = javascript_package("base") | javascript_package("user", uses="base") | javascript_package("apart")
    files |= {
        "package.json": json.dumps(workspace),
        "package-lock.json": json.dumps({"lockfileVersion": 3, "packages": {"": workspace} | packages | links}),
        "nx.json": json.dumps({"targetDefaults": {"test": {"cache": True}}}),
        "turbo.json": json.dumps({"tasks": {"test": {"dependsOn": ["^test"]}}}),
        ".gitignore": "node_modules\n.nx\n.turbo\n",
    }
    # The caches lie outside the checkouts, as a team's shared cache does.
    node.env |= {"NX_CACHE_DIRECTORY": f"{node.log}/nx", "NX_WORKSPACE_DATA_DIRECTORY": f"{node.log}/nx-data"}
    node.env |= {"TURBO_CACHE_DIR": f"{node.log}/turbo", "TURBO_TELEMETRY_DISABLED": "1", "NX_DAEMON": "false"}
    node.with_sandbox().offer("getconf", "ldd")
    node.create(["one", "two"], files, gate={"test": command}, threads={"copy": ["node_modules"]}, limits=ONE_ATTEMPT)
    feature = (
        append("apart/index.js", "exports.more = 1;"),
        append("apart/index.test.js", js_test("more", "require('.').more")),
    )
    node.reviewer(default=NO_IF_IT_SHRINKS).by_task(
        one=f"{'; '.join(feature)}; tick", two="sed -i 's/=> 1/=> 2/' base/index.js; tick"
    )
    ran = node.run("build", "--json", code=4)
    assert [event["tests"] for event in ran.events("committed") if event["proof"]] == [["apart/index.test.js::more"]]
    assert ("=> 1" in node.read("base/index.js"), len(node.reviews)) == (True, 1)
    assert "failed (exit 1)" in ran.events("attempt_failed")[0]["reason"]
