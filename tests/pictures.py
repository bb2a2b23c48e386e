"""`make pictures`: the README's pictures, from a real run of the scripted night. Needs tmux and Chromium."""

import io
import shlex
import subprocess
import tempfile
from pathlib import Path

from rich.console import Console
from rich.terminal_theme import MONOKAI
from rich.text import Text

from tests import night
from tests.browser import browse
from tests.harness import VRALPHY, Scratch, wait_for

DOCS = Path(__file__).parent.parent / "docs"
COLUMNS, ROWS = 100, 24
PAGE = '<meta charset="utf-8"><body style="margin:14px;background:#0c0c0c;color:#e3e8ee">'
PAGE += '<pre style="margin:0;font:14px/19px DejaVu Sans Mono,monospace">{code}</pre>'


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        repo = Scratch(folder, "billing")
        repo.offer("bwrap")
        night.prepare(repo, pace=0.25)

        def tmux(*args):
            return subprocess.check_output(["tmux", "-u", "-S", folder / "tmux", *args], text=True, cwd=repo.root)

        env = [f"{key}={value}" for key, value in repo.env.items()]
        command = shlex.join(["exec", "env", "-i", "TERM=xterm-256color", *env, *VRALPHY, "build"])
        tmux("new", "-d", "-x", str(COLUMNS), "-y", str(ROWS), command)
        try:
            wait_for(lambda: "T17" in (s := tmux("capture-pane", "-p")) and "Write: test_list_tax" in s, 200)
            screen = tmux("capture-pane", "-p", "-e")
            wait_for(lambda: repo.logged("hanging"), 200)
        finally:
            subprocess.run(["kill", "-9", tmux("display", "-p", "#{pane_pid}").strip()], check=True)
        subprocess.run(["sleep", "4"], check=True)
        repo.run("build", code=4)

        console = Console(record=True, width=COLUMNS, file=io.StringIO())
        console.print(Text.from_ansi(screen.rstrip()))
        (folder / "live.html").write_text(console.export_html(theme=MONOKAI, code_format=PAGE, inline_styles=True))
        browse(folder / "live.html", f"--screenshot={DOCS}/live.png", f"--window-size=872,{ROWS * 19 + 28}")
        repo.run("report", "--html", str(folder / "report.html"))
        page = (folder / "report.html").read_text()
        (folder / "report.html").write_text(page.replace(str(folder), "~"))
        browse(folder / "report.html", f"--screenshot={DOCS}/report.png", "--window-size=1000,1500")


if __name__ == "__main__":
    main()
