"""`report`, `log` and `runs`."""

import html
import json
import os
import re

import pytest
from markdown_it import MarkdownIt

from tests import night
from tests.browser import CHROMIUM, browse
from tests.harness import GATE, Scratch

HOSTILE = "<script>document.title='ran'</script><img src=x onerror=alert(1)> | **b** [l](http://a) @all ```"
# Reports on the page in a frame as wide as a phone, with everything folded out.
PHONE = """<iframe src="night.html" style="width:360px;height:600px;border:0" onload="
  const page = this.contentDocument, style = this.contentWindow.getComputedStyle(page.body);
  page.querySelectorAll('details').forEach(item => item.open = true);
  document.querySelector('p').textContent = JSON.stringify({
    width: page.documentElement.scrollWidth, background: style.backgroundColor,
    fetched: this.contentWindow.performance.getEntriesByType('resource').length,
    bars: [...page.querySelectorAll('rect')].filter(bar => bar.getBoundingClientRect().width).length,
    lines: [...page.querySelectorAll('path')].map(line => line.getTotalLength() > 0),
    diff: page.body.innerText.includes('+def total(amounts):')})
"></iframe><p></p>"""


@pytest.fixture(scope="module")
def after_night(tmp_path_factory):
    repo = Scratch(tmp_path_factory.mktemp("night").resolve())
    night.prepare(repo)
    night.play(repo)
    return repo


@pytest.mark.long
@pytest.mark.xdist_group("night")
class TestANight:
    def test_the_figures_match_git_and_the_engine(self, after_night):
        story = after_night.run("report", "--json").json
        assert (story["done"], story["blocked"], story["open"], story["code"]) == (28, 2, 0, 4)
        assert (len(story["runs"]), story["commits"]) == (2, len(after_night.subjects))
        calls = [*range(1, 31), *night.RED_AT_FIRST, night.HOPELESS, night.HOPELESS]
        tokens = sum(90_000 + number * 7919 % 60_000 for number in calls)
        assert (story["tokens"], story["cost"]) == (tokens, pytest.approx(tokens / 400_000))
        assert story["cost_complete"] is False  # the call that the crash cut off
        assert {span[0] for span in story["spans"]} == {"engine", "green", "red", "waiting", "down"}
        assert (story["tests"][0][1], story["tests"][-1][1]) == (1, 29)
        rows = {row["task"].partition(":")[0]: row for row in story["tasks"]}
        assert [rows[task]["attempts"] for task in ("T1", "T3", "T10", "T14", "T20", "T27")] == [1, 2, 3, 1, 1, 1]
        [commit] = rows["T3"]["commits"]
        numbers = after_night.git("show", "--shortstat", "--format=", commit["id"])
        assert f"{rows['T3']['added']} insertions(+), {rows['T3']['removed']} deletion" in numbers

    @pytest.mark.parametrize("form", [[], ["--markdown"]])
    def test_it_opens_with_what_needs_the_user(self, after_night, form):
        opening = after_night.run("report", *form).stdout.partition("T1: Store invoices")[0]
        for expected in (
            "28 tasks done, 2 blocked, 0 open",
            "cost at least",
            "resumed after a crash",
            "AssertionError: 5 != 15",
            "vralphy restore 1",
            "vralphy retry T10 --from-saved",
            "CSV or CAMT.053?",
            "I round tax per line",
            "existing tests were edited",
        ):
            assert expected in opening

    @pytest.mark.parametrize("dark", [False, True])
    @pytest.mark.long
    def test_the_page_works_offline_on_a_phone(self, after_night, dark):
        if not CHROMIUM and not os.environ.get("CI"):
            pytest.skip("needs Chromium")
        after_night.run("report", "--html", str(after_night.log / "night.html"))
        (after_night.log / "phone.html").write_text(PHONE)
        dom = browse(after_night.log / "phone.html", "--dump-dom", dark=dark)
        seen = json.loads(html.unescape(re.search("<p>(.*)</p>", dom)[1]))
        assert seen.pop("bars") > 50
        background = "rgb(20, 23, 28)" if dark else "rgb(255, 255, 255)"
        assert seen == {"width": 360, "background": background, "fetched": 0, "lines": [True, True], "diff": True}

    def test_runs_and_a_report_on_one_of_them(self, after_night):
        resumed, crashed = after_night.run("runs", "--json").json["runs"]
        assert (resumed["state"], crashed["state"]) == ("finished", "crashed")
        assert re.search(rf"{crashed['id']}  build  crashed", after_night.run("runs").stdout)
        assert "The run did not finish" in after_night.run("report", crashed["id"][-8:]).stdout
        assert "there is no run nope" in after_night.run("report", "nope", code=1).stderr

    def test_the_log_of_a_task_has_prompt_transcript_and_gate_output(self, after_night):
        assert "resuming the unfinished work" in after_night.run("log").stdout
        text = after_night.run("log", "--task", "T3").stdout
        assert re.findall(r"----- (\w+)", text) == ["prompt", "engine", "gate"] * 2
        for expected in ("## What went wrong", '"total_cost_usd"', "FAILED (failures=1)", "committed"):
            assert expected in text
        assert "matches several" in after_night.run("log", "--task", "export", code=1).stderr


def test_the_other_things_that_need_the_user(repo):
    repo.without_side_calls("proof")  # so that work lands unproven
    flaky = f'{GATE}; [ "$(grep -c "" "$LOG/gate")" != 2 ]'
    repo.create("- [ ] one\n- [ ] two\n  - check: true\n- [!] old\n", gate={"test": flaky, "retries": 1})
    repo.engine("work; tick; echo more >> specs/app.md", "tick")
    repo.run("build", code=4)
    kinds = [need["kind"] for need in repo.run("report", "--json").json["needs"]]
    assert kinds == ["blocked", "unproven", "no_change", "spec_changed", "flaky"]


@pytest.mark.long
def test_a_refusal_to_start_does_not_hide_the_night(repo):
    assert "no run yet" in repo.create().run("report", code=1).stderr
    repo.run("build")
    repo.write({".vralphy/prompts/build.md": "{{ oops }}"})
    repo.run("build", code=1)
    assert "1 task done" in repo.run("report").stdout
    assert "unknown name oops" in repo.run("log").text


@pytest.mark.long
def test_all_text_is_escaped_in_every_form(repo):
    (repo.log / "text").write_text(f"BUG {HOSTILE} \x1b[2J\x1b]0;x\x07\n")
    repo.create([HOSTILE, "two"], limits={"attempts": 1})
    repo.engine('cp "$LOG/text" src/a; tick', 'cp "$LOG/text" b; tick; sed "s/^/Subject: /; p; s/Subject/Question/" b')
    outputs = [repo.run("build", "-v", code=4).stdout, repo.run("log", "--task", "script").stdout]
    repo.run("report", "--html", "../night.html")
    page, markdown = repo.read("../night.html"), repo.run("report", "--markdown").stdout
    assert not any("\x1b" in text for text in (*outputs, page, markdown, repo.run("report").stdout))
    rendered = MarkdownIt("commonmark").enable("table").render(markdown)
    for document in (page, rendered):
        assert not re.search("<script|<img|<a |<strong>b", document)
        assert "&lt;script&gt;" in document
    assert rendered.count("<td") == 3 * 8
