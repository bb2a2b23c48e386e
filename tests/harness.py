"""A scratch repository with a scrubbed environment, and a shell script in place of the model."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

from tests import fork_server
from vralphy.sandbox.kinds import Kind, why_not

PLAN, CONFIG, GUIDE = "IMPLEMENTATION_PLAN.md", ".vralphy/config.toml", ".vralphy/AGENTS.md"
PLANNED = ".vralphy/planned.txt"  # the first commit of a build adds it
PORTABLE_VRALPHY = [sys.executable, "-P", str(Path(__file__).parent / "portable/cli.py")]
VRALPHY = PORTABLE_VRALPHY if os.environ.get("TEST_PORTABLE") else [sys.executable, "-P", "-m", "vralphy"]
HAS_LINUX_EXTRAS = sys.platform == "linux" and VRALPHY != PORTABLE_VRALPHY
# macOS's libraries are not safe to use after a fork. TEST_NO_FORK shows whether forking is the cause of a failure.
FORKS = fork_server.ForkServer() if HAS_LINUX_EXTRAS and not os.environ.get("TEST_NO_FORK") else None
# All that is on PATH. No engine of this machine can be reached.
TOOLS = (
    "git sh bash cat cp mv rm rmdir mkdir ln ls touch chmod sed grep awk head tail tr wc seq sleep "
    "env yes true false dirname basename uname printf id cut sort nohup make xargs"
).split()
# macOS has no setsid, and its sed reads `-i`, `a` and `i` in another way.
SETSID = """exec python -c 'import os, sys; os.setsid(); os.execvp(sys.argv[1], sys.argv[1:])' "$@" """
GNU_NAMES = {"sed": "gsed"} if sys.platform == "darwin" else {}
TIMEOUT = int(os.environ.get("TEST_TIMEOUT", 300))  # seconds before a run counts as hung
# The calls that vralphy makes beside a task's attempts, each with the setting that switches it off.
SIDE_CALLS = {
    "proof": ("VRALPHY_GATE_PROOF", "report"),  # the review of a change against its task
    "review": ("VRALPHY_SIDE_REVIEW", "false"),  # the review against the specs
    "accept": ("VRALPHY_SIDE_ACCEPT", "false"),
    "recover": ("VRALPHY_SIDE_RECOVER", "false"),
    "reflect": ("VRALPHY_SIDE_REFLECT", "false"),
}
# These commands exist to make a side call, so the test's scripts answer it.
_SIDE_COMMANDS = {"review": "review", "reflect": "reflect", "retrospective": "reflect"}
GATE = 'echo run >> "$LOG/gate"; ! grep -rs BUG src'
YES = """echo '{"verdict": true, "reason": "It does the task."}'"""
# A side call gets a neutral answer and no number, unless it is named in $SCRIPTED.
# Of the other calls, call N runs $LOG/N.sh if there is one, else default.sh.
STAND_IN = r"""#!/bin/sh
own=$$-$VRALPHY_SLOT  # each sandbox numbers its processes from 1
prompt="$LOG/prompt$own"
cat > "$prompt" || exit 9
side=$VRALPHY_PHASE
if [ "$side" = review ] && [ -n "$VRALPHY_TASK" ]; then
  if grep -q '^## Findings' "$prompt"; then side=proof; else side=confirm; fi
fi
every_criterion_is_met() {
  listed=$(sed -n '/^## Answer each/,$ s/^\([0-9]*\)\. .*/, {"criterion": "", "met": true, "number": \1}/p' "$prompt")
  listed=${listed:-', {"criterion": "It works", "met": true}'}
  echo "{\"criteria\": [${listed#,}]}"
}
nothing_can_be_tried() {
  printf '{"untried": [{"number": 0, "reason": ""}'
  sed -n '/^## The criteria/,$ s/^\([0-9]*\)\. .*/, {"number": \1, "reason": "It is no product."}/p' "$prompt"
  echo ']}'
}
case " $SCRIPTED " in *" $side "*) side=scripted;; esac
review_the_change() {
  M=$(($(cat "$LOG/side_calls" 2> /dev/null | grep -c ^proof:) + 1))
  cp "$prompt" "$LOG/review$M.prompt"
  if [ -f "$LOG/review$M.sh" ]; then . "$LOG/review$M.sh"; else . "$LOG/reviewer.sh"; fi
}
wait_for() { n=0; until [ -f "$LOG/$1" ]; do [ $((n += 1)) -lt 3000 ] || exit 9; sleep 0.02; done; }
case $side in
  proof) answer=$(review_the_change);;
  review) answer=$(every_criterion_is_met);;
  accept) answer=$(nothing_can_be_tried);;
  gate) answer='{}';;
  recover) answer='{"diagnosis": "No idea.", "action": "Nothing.", "decision": "fix"}';;
  reflect) answer='{"summary": "Nothing to learn.", "causes": []}';;
  *) answer=;;
esac
if [ -n "$answer" ]; then
  echo "$side:$VRALPHY_TASK" >> "$LOG/side_calls"
  echo "$answer"
  exit
fi
echo "$VRALPHY_PHASE:$VRALPHY_TASK" >> "$LOG/calls"
N=0; set -C; until N=$((N + 1)); { true > "$LOG/$N.call"; } 2> /dev/null; do :; done; set +C
mv "$prompt" "$LOG/$N.prompt"
env > "$LOG/$N.env"
printf '%s\n' "$@" > "$LOG/$N.argv"
mark() {
  TITLE="${2:-$VRALPHY_TASK}" awk -v to="[$1]" \
    '!seen && index($0, ENVIRON["TITLE"]) && sub(/\[ \]/, to) { seen = 1 } 1' \
    IMPLEMENTATION_PLAN.md > "$LOG/plan$own" && cat "$LOG/plan$own" > IMPLEMENTATION_PLAN.md ||
    [ "$VRALPHY_PHASE" = review ]  # the sandbox refuses a reviewer this write, and an engine goes on after that
}
tick() { mark x "$1"; }
work() { mkdir -p src; echo "${1:-fine}" > "src/$VRALPHY_TASK.txt"; }
hang() { echo $$ > "$LOG/hanging"; sleep 600; }
if [ -f "$LOG/$N.sh" ]; then . "$LOG/$N.sh"; else . "$LOG/default.sh"; fi
"""


def wait_for(condition, seconds=TIMEOUT):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)
    return value


def is_running(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text if text.startswith("#!") else f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


@dataclass
class Ran:
    code: int
    stdout: str
    stderr: str

    @property
    def text(self):
        return self.stdout + self.stderr

    @property
    def json(self):
        return json.loads(self.stdout)

    def events(self, name):
        return [e for e in map(json.loads, self.stdout.splitlines()) if e["event"] == name]


class Scratch:
    def __init__(self, folder, name="project", vralphy=VRALPHY):
        self.folder, self.vralphy = folder, vralphy
        self.root, self.home, self.bin, self.log = (folder / n for n in (name, "home", "bin", "log"))
        for path in (self.root, self.home, self.bin, self.log, folder / "tmp"):
            path.mkdir(parents=True)
        self.offer(*TOOLS)
        script(self.bin / "python", f'exec {shlex.quote(sys.executable)} "$@"')
        script(self.bin / "setsid", SETSID)
        script(self.bin / "stand-in", STAND_IN)
        (self.home / ".gitconfig").write_text(
            "[user]\nname = Person\nemail = person@example.com\nuseConfigOnly = true\n"
            "[init]\ndefaultBranch = main\n[protocol.file]\nallow = always\n"
            "[core]\nfsync = none\n"
        )
        self.env = {
            "HOME": str(self.home),
            "PATH": str(self.bin),
            "LOG": str(self.log),
            "TMPDIR": str(folder / "tmp"),
            "LANG": fork_server.LANG,
            "GIT_CONFIG_NOSYSTEM": "1",
            "VRALPHY_LIMITS_BACKOFF": "10ms",
            "SCRIPTED": "",
        }
        if sys.platform == "darwin":  # the tests look for vralphy's files where Linux has them
            self.env |= {"XDG_DATA_HOME": f"{self.home}/.local/share", "XDG_CONFIG_HOME": f"{self.home}/.config"}
        self.started = []
        self.may_fork = True  # False makes `run` start the real executable, as `start` always does
        self.engine()
        self.reviewer()

    def offer(self, *programs):
        """Put programs of this machine on PATH. False if one is missing."""
        found = {name: shutil.which(GNU_NAMES.get(name, name)) for name in programs}
        for name, path in found.items():
            if path:
                (self.bin / name).symlink_to(path)
        return all(found.values())

    def create(self, tasks=("one",), files=None, commit=True, **config):
        self.git("init", "-q")
        plan = tasks if isinstance(tasks, str) else "".join(f"- [ ] {task}\n" for task in tasks)
        self.write({PLAN: plan, "specs/app.md": "# App\nIt works.\n", "src/base.txt": "base\n"})
        self.configure(**config)
        self.write(files or {})
        if commit:
            self.commit("Start")
        return self

    def configure(self, gate=None, limits=None, threads=None, **top):
        gate = {"test": GATE} | (gate or {})
        tables = {
            "": {"engine": "fake"} | top,
            "[gate]": {key: value for key, value in gate.items() if value is not None},
            "[limits]": limits or {},
            "[threads]": threads or {},
            "[engines.fake]": {"command": ["stand-in"]},
        }
        lines = [
            line
            for header, table in tables.items()
            for line in (header, *(f"{key} = {json.dumps(value)}" for key, value in table.items()))
        ]
        self.write({CONFIG: "\n".join(lines).strip() + "\n"})

    def engine(self, *calls, default="work; tick"):
        """What the stand-in does on its next calls, and after those."""
        for number, text in enumerate(calls, len(self.calls) + 1):
            (self.log / f"{number}.sh").write_text(text + "\n")
        (self.log / "default.sh").write_text(default + "\n")

    def reviewer(self, *answers, default=YES):
        """What the stand-in does in its next reviews of a change, and after those. Each must print something."""
        for number, text in enumerate(answers, len(self.reviews) + 1):
            (self.log / f"review{number}.sh").write_text(text + "\n")
        (self.log / "reviewer.sh").write_text(default + "\n")
        return self

    @property
    def reviews(self):
        """The prompts of those reviews."""
        count = sum(call.startswith("proof:") for call in self.side_calls)
        return [self.logged(f"review{number + 1}.prompt") for number in range(count)]

    def with_side_calls(self, *kinds):
        """Number these side calls and let the test's scripts answer them. By default, all but two."""
        for kind in kinds or ("review", "recover", "reflect"):
            variable, _ = SIDE_CALLS[kind]
            self.env.pop(variable, None)
            self.env["SCRIPTED"] += f" {kind}"
        return self

    def without_side_calls(self, *kinds):
        """Switch these side calls off, as a user can. By default, all that the test does not script."""
        scripted = self.env["SCRIPTED"].split()
        for kind in kinds or SIDE_CALLS.keys() - scripted:
            variable, off = SIDE_CALLS[kind]
            self.env[variable] = off
        return self

    def with_sandbox(self):
        if not HAS_LINUX_EXTRAS:
            pytest.skip("bubblewrap is Linux-only")
        if not os.environ.get("CI") and (reason := why_not(Kind.BUBBLEWRAP)):
            pytest.skip(reason)
        self.offer("bwrap")
        return self

    def without_sandbox(self):
        """For a script that plays a person or a crash, and so must reach the user's checkout or vralphy's process."""
        self.env["VRALPHY_SANDBOX"] = "false"
        return self

    def approve_settings(self):
        """For a clone, whose settings name the stand-in and were written elsewhere."""
        self.env["VRALPHY_APPROVE_CONFIG"] = "true"
        return self

    def pose_as(self, *names):
        """The neutral answers are plain text, which no real CLI prints, so side calls are off unless scripted."""
        self.without_side_calls()
        for name in names:
            (self.bin / name).symlink_to("stand-in")

    def hook(self, name, text):
        script(self.root / ".git/hooks" / name, text)

    def write(self, files):
        for name, content in files.items():
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())

    def read(self, name):
        return (self.root / name).read_bytes().decode()

    def has(self, name):
        return os.path.lexists(self.root / name)

    def git(self, *args, check=True):
        done = subprocess.run(
            ["git", "-c", "core.quotepath=off", *args],
            cwd=self.root,
            env=self.env,
            capture_output=True,
            errors="surrogateescape",
        )
        assert not check or done.returncode == 0, done.stderr
        return done.stdout.rstrip("\n")

    def sh(self, commands):
        assert self.start_sh(commands).wait() == 0

    def start_sh(self, commands):
        process = subprocess.Popen(["sh", "-ec", commands], cwd=self.root, env=self.env, stdin=subprocess.DEVNULL)
        self.started.append(process)
        return process

    def commit(self, message):
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", message)

    def add_remote(self):
        remote = self.folder / "remote.git"
        self.git("init", "-q", "--bare", str(remote))
        self.git("remote", "add", "origin", str(remote))
        self.git("push", "-q", "origin", "main")
        return remote

    def _env_for(self, args):
        if args and args[0] in _SIDE_COMMANDS:
            return self.env | {"SCRIPTED": f"{self.env['SCRIPTED']} {_SIDE_COMMANDS[args[0]]}"}
        return self.env

    def run(self, *args, code=0, stdin="", env=None, cwd=None, timeout=TIMEOUT):
        cwd, env = cwd or self.root, self._env_for(args) | (env or {})
        if FORKS and self.may_fork and self.vralphy == VRALPHY and fork_server.can_imitate(env):
            done = FORKS.run(args, cwd=cwd, env=env, stdin=stdin, timeout=timeout)
        else:
            argv = [*self.vralphy, *args]
            done = subprocess.run(argv, cwd=cwd, env=env, input=stdin, capture_output=True, text=True, timeout=timeout)
        ran = Ran(done.returncode, done.stdout, done.stderr)
        assert 'vralphy/cli/__init__.py", line' not in ran.stderr, ran.stderr  # no traceback
        assert code is None or ran.code == code, ran.text[-5000:]
        return ran

    def start(self, *args, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True} | options
        process = subprocess.Popen(
            [*self.vralphy, *args], cwd=self.root, env=self._env_for(args), stdin=subprocess.DEVNULL, **options
        )
        self.started.append(process)
        return process

    def start_until_hanging(self, *args):
        """Start vralphy and wait for a script to reach `hang`. Gives the process and that pid."""
        marker = self.log / "hanging"
        marker.unlink(missing_ok=True)
        process = self.start(*args)
        wait_for(lambda: (marker.exists() and marker.read_text()) or process.poll() is not None)
        assert process.poll() is None, process.stdout.read()
        return process, int(marker.read_text())

    def close(self):
        for process in self.started:
            process.kill()
            process.wait()

    def logged(self, name):
        path = self.log / name
        return path.read_text(errors="replace") if path.exists() else ""

    @property
    def calls(self):
        return self.logged("calls").splitlines()

    @property
    def side_calls(self):
        """Those that got the neutral answer, such as `proof:one`."""
        return self.logged("side_calls").splitlines()

    @property
    def gate_runs(self):
        return len(self.logged("gate").splitlines())

    def prompt(self, number):
        return self.logged(f"{number}.prompt")

    @property
    def subjects(self):
        """Oldest first, without the first commit."""
        return self.git("log", "--reverse", "--format=%s").split("\n")[1:]

    @property
    def tracked(self):
        return set(self.git("ls-tree", "-r", "-z", "--name-only", "HEAD").strip("\0").split("\0"))

    @property
    def status(self):
        return self.git("status", "--porcelain")

    def saves(self):
        return self.run("restore", "--json").json["saved"]

    def restore(self, path):
        """Bring back the newest save that holds a path."""
        number = [save["id"] for save in self.saves() if path in save["files"]][-1]
        return self.run("restore", str(number))

    def in_git_objects(self, text):
        return text in self.git("cat-file", "--batch-all-objects", "--batch")

    def reachable(self, text):
        return text in self.git("log", "--all", "-p", "--format=")

    def assert_no_threads_left(self, branches=("main",)):
        assert self.git("worktree", "list").count("\n") == 0
        assert self.git("branch", "--format=%(refname:short)").split() == sorted(branches)
        assert not list(self.home.glob(".local/share/vralphy/worktrees/*"))
        assert not list(self.home.glob("vralphy-checkouts/*/*/.state/holds-work"))
        assert not self.git("rev-list", "--merges", "HEAD")

    def by_task(self, default="work; tick", **scripts):
        """What the stand-in does for each task. A name such as `one_fix` is for that phase alone."""
        cases = (f"{name.replace('_', ':')}|{name}:*) {text};;" for name, text in scripts.items())
        self.engine(default=f'case "$VRALPHY_TASK:$VRALPHY_PHASE" in {" ".join(cases)} *) {default};; esac')

    def prompts_with(self, text):
        return [prompt for number in range(len(self.calls)) if text in (prompt := self.prompt(number + 1))]

    def assert_green_in_clones(self, gate, setup="true", ref="HEAD"):
        """Every commit that vralphy made passes `gate` in a fresh clone, and holds no link that leads out of it."""
        for commit in self.git("rev-list", "--grep=^Vralphy-Run", ref).split():
            clone = self.folder / "clone"
            shutil.rmtree(clone, ignore_errors=True)
            self.git("clone", "-q", "--no-checkout", ".", str(clone))
            self.git("-C", str(clone), "checkout", "-q", commit)
            assert [link for link in clone.rglob("*") if not link.resolve().is_relative_to(clone)] == []
            done = subprocess.run(["sh", "-c", f"{setup}; {gate}"], cwd=clone, env=self.env, capture_output=True)
            assert done.returncode == 0, (self.git("show", commit), done.stdout, done.stderr)

    def assert_never_red(self, ref="HEAD"):
        assert not self.git("log", "--format=%s", "-SBUG", ref, "--", "src")
