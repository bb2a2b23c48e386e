"""The report shows the product first, with what a real browser saw."""

import os

import pytest

from tests.accept.product import GOOD, SAYS_BYE, create_product, writes_app
from tests.harness import GUIDE
from tests.helpers import json_answer

pytestmark = pytest.mark.long
IN_A_BROWSER = r"""cat > "$VRALPHY_SCENARIOS/1-page" <<'END'
#!/usr/bin/env -S ${VRALPHY_PYTHON} -E
import http.server, os, threading
from vralphy.browser import open_page
server = http.server.HTTPServer(("127.0.0.1", int(os.environ["PORT"])), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
with open_page() as page:
    page.goto(f"http://127.0.0.1:{os.environ['PORT']}/")
    page.screenshot(path=f"{os.environ['VRALPHY_EVIDENCE']}/home.png")
    print("<b>saw</b>", page.inner_text("h1"))
END"""


@pytest.mark.parametrize("sandbox", ["bubblewrap", "Landlock"])
def test_a_page_is_opened_in_the_sandbox_and_its_picture_is_in_the_report(repo, sandbox):
    if not repo.offer("chromium") and not os.environ.get("CI"):
        pytest.skip("chromium is not installed")
    # Debian's `chromium` is a script that needs more programs than this PATH has.
    repo.env["VRALPHY_BROWSER"] = "/usr/lib/chromium/chromium"
    if sandbox == "bubblewrap":
        repo.with_sandbox()
    files = {"index.html": "<h1>Hello</h1>", GUIDE: "- Run: `python -m http.server`\n"}
    answer = json_answer(start="something else")
    create_product(repo, files=files).engine(
        f"echo Question: Why?; {writes_app(GOOD)}", f"{SAYS_BYE}; {answer}\n{IN_A_BROWSER}"
    )
    repo.run("build")
    text = repo.run("report").stdout
    order = ["The product: 2 of 2", "python -m http.server", "| <b>saw</b> Hello", "home.png", "Needs you"]
    assert sorted(order, key=text.index) == order
    assert "it left home.png" in repo.run("report", "--markdown").stdout
    repo.run("report", "--html", "../page.html")
    page = (repo.folder / "page.html").read_text()
    assert ('<img src="data:image/png;base64,iVBOR' in page, "<b>saw" in page) == (True, False)
    assert "scenarios can open pages" in repo.run("doctor", code=None).stdout


def test_doctor_says_what_a_web_project_lacks(repo):
    repo.create(files={"index.html": "<h1>Hello</h1>"})
    assert "install Chromium or Chrome" in repo.run("doctor", code=None).stdout


def test_needs_you_has_only_what_needs_a_person(repo):
    repo.create(files={"package.json": "{}"}, threads={"setup": "true"})
    repo.engine("""echo '{"dependencies": {"left-pad": "1"}}' > package.json; tick""")
    repo.run("build")
    before, _, after = repo.run("report").stdout.partition("Worth knowing")
    assert ("Nothing needs you." in before, "left-pad" in after) == (True, True)
