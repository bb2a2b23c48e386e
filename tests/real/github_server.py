"""A mock GitHub for the real `gh`, on a Unix socket. To add an endpoint, add a method and a row in ROUTES."""

import json
import re
import tempfile
import threading
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingUnixStreamServer
from urllib.parse import parse_qsl, urlencode, urlsplit

HOST, ENTERPRISE = "github.localhost", "enterprise.localhost"
ACTIONS = "github-actions[bot]"
LOGINS = {"my-token": "me", "actions-token": ACTIONS}
ROUTES = [
    ("POST", r"/graphql", "graphql"),
    ("GET", r"/user", "user"),
    ("GET", r"/repos/([^/]+/[^/]+)/pulls", "list_pulls"),
    ("POST", r"/repos/([^/]+/[^/]+)/pulls", "create_pull"),
    ("PATCH", r"/repos/([^/]+/[^/]+)/pulls/(\d+)", "edit_pull"),
    ("GET", r"/repos/[^/]+/[^/]+/pulls/(\d+)/reviews", "list_reviews"),
    ("POST", r"/repos/[^/]+/[^/]+/pulls/\d+/comments/(\d+)/replies", "reply_in_thread"),
    ("POST", r"/repos/[^/]+/[^/]+/issues/(\d+)/comments", "add_comment"),
    ("GET", r"/repos/[^/]+/[^/]+/commits/(\w+)/check-runs", "list_check_runs"),
    ("GET", r"/repos/[^/]+/[^/]+/commits/(\w+)/status", "combined_status"),
    ("GET", r"/repos/[^/]+/[^/]+/actions/jobs/(\d+)/logs", "redirect_to_log"),
    ("GET", r"/logs/(\d+)", "get_log"),
    ("GET", r"/repos/[^/]+/[^/]+/issues/(\d+)/(dependencies/blocked_by|sub_issues)", "list_related"),
    ("GET", r"/repos/([^/]+/[^/]+)/issues", "list_issues"),
    ("GET", r"/repos/[^/]+/[^/]+/issues/(\d+)/comments", "list_comments"),
    ("GET", r"/repos/[^/]+/[^/]+/issues/(\d+)", "get_issue"),
]


def post(number, role, text, **more):
    return {"id": number, "user": {"login": role.lower()}, "author_association": role, "body": text} | more


class Refusal(Exception):
    def __init__(self, status, message, *errors):
        self.status, self.answer = status, {"message": message} | ({"errors": errors} if errors else {})


class GitHub(ThreadingUnixStreamServer):
    daemon_threads = True

    def __init__(self):
        self._folder = tempfile.TemporaryDirectory(dir="/tmp")  # a socket's path must be short
        super().__init__(f"{self._folder.name}/socket", Handler)
        self.host = HOST
        self.repositories = {}  # OWNER/NAME: default branch
        self.renamed = {}  # old name: new name
        self.pulls = []
        self.issues, self.comments = [], {}
        self.writes = []  # (method, path) of each request that asked for a change
        self.related = {}  # by an issue's number and the kind of relation
        self.threads, self.reviews, self.statuses = [], [], []
        self.head_of = lambda branch: ""  # the commit that has been pushed to a branch
        self.ci = lambda commit: None  # the log of a failure, "" for a pass, or None if no check runs
        self.check_runs = {}  # by commit
        self.bad_gateways = {}  # by a method's name, how many of its next answers are lost to a 502
        self.has_drafts = True
        self.filters_by_head = True
        self.actions_may_open_pulls = True
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def point(self, home, token="my-token"):
        """Send all that gh asks, of any host, to this server. Gives the variables that log it in."""
        config = Path(home, ".config/gh/config.yml")
        config.parent.mkdir(parents=True, exist_ok=True)
        config.write_text(f'version: "1"\nhttp_unix_socket: {self.server_address}\n')
        return {"GH_HOST": self.host, "GH_TOKEN": token, "GH_ENTERPRISE_TOKEN": token, "DO_NOT_TRACK": "1"}

    def close(self):
        self.shutdown()
        self.server_close()
        self._folder.cleanup()

    def add_pull(self, repository, source, branch, login, body, base="main", title="A title", state="open"):
        """`source` is the repository that holds the branch, or None for a deleted fork."""
        number = len(self.pulls) + 1
        self.pulls.append(
            {
                "number": number,
                "html_url": f"https://{self.host}/{repository}/pull/{number}",
                "node_id": f"PR_{number}",
                "draft": False,
                "state": state,
                "title": title,
                "body": body,
                "user": {"login": login},
                "head": {"ref": branch, "repo": source and {"full_name": source}},
                "base": {"ref": base, "repo": {"full_name": repository}},
            }
        )
        return self.pulls[-1]

    def add_issue(self, title, body=None, label="ready", comments=(), **more):
        """Each comment is its author's association and its text."""
        number = len(self.issues) + 1
        self.comments[number] = [post(index, role, text) for index, (role, text) in enumerate(comments, 1)]
        issue = {"number": number, "title": title, "body": body, "state": "open", "labels": [{"name": label}]}
        self.issues.append(issue | {"comments": len(comments)} | more)

    def relate(self, number, *, blocked_by=(), sub_issues=()):
        issue = self.issues[number - 1]
        self.related[number, "dependencies/blocked_by"] = [self.issues[other - 1] for other in blocked_by]
        self.related[number, "sub_issues"] = [self.issues[other - 1] for other in sub_issues]
        issue["issue_dependencies_summary"] = {"blocked_by": len(blocked_by)}
        issue["sub_issues_summary"] = {"total": len(sub_issues)}

    def add_thread(self, *comments, resolved=False):
        """Each comment is its author's association and its text."""
        thread = {"isResolved": resolved, "path": "src/one.txt", "line": 1, "comments": {"nodes": []}}
        self.threads.append(thread)
        for role, text in comments:
            self.add_to_thread(thread, role, text)
        return thread["comments"]["nodes"]

    def add_to_thread(self, thread, role, text, by_viewer=False):
        number = 3_000_000_000 + sum(len(each["comments"]["nodes"]) for each in self.threads)
        comment = {"fullDatabaseId": str(number), "body": text, "authorAssociation": role}
        thread["comments"]["nodes"].append(comment | {"viewerDidAuthor": by_viewer, "author": {"login": role.lower()}})


class Handler(BaseHTTPRequestHandler):
    def serve(self):
        self.url = urlsplit(self.path)
        self.query, self.link, self.location = dict(parse_qsl(self.url.query)), None, None
        self.sent = json.loads(self.read_body() or "{}")
        self.login = LOGINS.get(self.headers.get("Authorization", "").rpartition(" ")[2])
        try:
            status, answer = 200, self.route(re.sub(r"^/api(/v3)?", "", self.url.path))
        except Refusal as refusal:
            status, answer = refusal.status, refusal.answer
        is_text = isinstance(answer, str)
        data = (answer if is_text else json.dumps(answer)).encode()
        self.send_response(302 if self.location else status)
        self.send_header("Content-Type", "text/plain" if is_text else "application/json; charset=utf-8")
        if self.location:
            self.send_header("Location", self.location)
        self.send_header("Content-Length", str(len(data)))
        if self.link:
            self.send_header("Link", f'<{self.link}>; rel="next"')
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_PATCH = serve

    def log_message(self, *_):
        pass

    def read_body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while chunk := self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]:
            body += chunk
        return body

    def route(self, path):
        if not self.login or self.headers["Host"].removeprefix("api.") != self.server.host:
            raise Refusal(401, "Bad credentials")
        if self.command != "GET" and path != "/graphql":
            self.server.writes.append((self.command, path))
        for method, pattern, name in ROUTES:
            if method == self.command and (match := re.fullmatch(pattern, path)):
                answer = getattr(self, name)(*match.groups())
                if self.server.bad_gateways.get(name):
                    self.server.bad_gateways[name] -= 1
                    raise Refusal(502, "Server Error")
                return answer
        raise Refusal(404, "Not Found")

    def page(self, items):
        size, number = min(100, int(self.query.get("per_page", 30))), int(self.query.get("page", 1))
        if len(items) > size * number:
            self.link = f"https://{self.headers['Host']}{self.url.path}?{urlencode(self.query | {'page': number + 1})}"
        return items[size * (number - 1) : size * number]

    def graphql(self):
        query, variables = self.sent["query"], self.sent.get("variables", {})
        if re.search(r"\bviewer\s*\{", query):
            return {"data": {"viewer": {"login": self.login}}}
        if "reviewThreads" in query:
            start, threads = int(variables.get("endCursor") or 0), self.server.threads
            page = {"hasNextPage": start + 50 < len(threads), "endCursor": str(start + 50)}
            found = {"reviewThreads": {"pageInfo": page, "nodes": threads[start : start + 50]}}
            return {"data": {"repository": {"pullRequest": found}}}
        if mutation := re.search("convertPullRequestToDraft|markPullRequestReadyForReview", query):
            [pull] = [pull for pull in self.server.pulls if pull["node_id"] == variables["id"]]
            pull["draft"] = mutation[0].endswith("Draft")
            return {"data": {mutation[0]: {"pullRequest": {"isDraft": pull["draft"]}}}}
        if "query RepositoryInfo" not in query:
            return {"errors": [{"message": f"the mock does not know this query: {query}"}]}
        asked = "{owner}/{name}".format(**variables)
        for name, default in self.server.repositories.items():
            if name.lower() == self.server.renamed.get(asked, asked).lower():
                found = {"url": f"https://{self.server.host}/{name}", "defaultBranchRef": {"name": default}}
                return {"data": {"repository": found}}
        error = {"type": "NOT_FOUND", "message": f"Could not resolve to a Repository with the name '{asked}'."}
        return {"data": {"repository": None}, "errors": [error]}

    def user(self):
        if self.login == ACTIONS:
            raise Refusal(403, "Resource not accessible by integration")
        return {"login": self.login}

    def pulls_of(self, repository, state="open"):
        if repository not in self.server.repositories:
            raise Refusal(404, "Not Found")
        pulls = (pull for pull in reversed(self.server.pulls) if pull["base"]["repo"]["full_name"] == repository)
        return [pull for pull in pulls if state in ("all", pull["state"])]

    def list_pulls(self, repository):
        pulls = self.pulls_of(repository, self.query.get("state", "open"))
        owner, _, branch = self.query.get("head", "").partition(":")
        if branch and self.server.filters_by_head:
            pulls = [p for p in pulls if p["head"]["ref"] == branch and p["head"]["repo"]]
            pulls = [p for p in pulls if p["head"]["repo"]["full_name"].startswith(f"{owner}/")]
        return self.page([p | {"head": p["head"] | {"sha": self.server.head_of(p["head"]["ref"])}} for p in pulls])

    def create_pull(self, repository):
        if self.login == ACTIONS and not self.server.actions_may_open_pulls:
            raise Refusal(403, "GitHub Actions is not permitted to create or approve pull requests.")
        sent, (owner, _, branch) = self.sent, self.sent["head"].rpartition(":")
        owned = (name for name in (repository, *self.server.repositories) if not owner or name.startswith(f"{owner}/"))
        if not (source := sent.get("head_repo") or next(owned, None)):
            raise Refusal(422, "Validation Failed", {"field": "head", "code": "invalid"})
        head = {"ref": branch, "repo": {"full_name": source}}
        if any(p["head"] == head and p["base"]["ref"] == sent["base"] for p in self.pulls_of(repository)):
            raise Refusal(422, "Validation Failed", {"message": f"A pull request already exists for {sent['head']}."})
        if sent["draft"] and not self.server.has_drafts:
            raise Refusal(422, "Draft pull requests are not supported in this repository.")
        pull = self.server.add_pull(repository, source, branch, self.login, sent["body"], sent["base"], sent["title"])
        pull["draft"] = sent["draft"]
        return pull

    def edit_pull(self, repository, number):
        """Anyone's may be edited, as by a maintainer."""
        for pull in self.pulls_of(repository, "all"):
            if pull["number"] == int(number):
                pull.update(self.sent)
                return pull
        raise Refusal(404, "Not Found")

    def list_issues(self, repository):
        if repository not in self.server.repositories:
            raise Refusal(404, "Not Found")
        issues = self.server.issues[:: 1 if self.query.get("direction") == "asc" else -1]
        state, label = self.query.get("state", "open"), {"name": self.query.get("labels")}
        return self.page([issue for issue in issues if issue["state"] == state and label in issue["labels"]])

    def list_comments(self, number):
        return self.page(self.server.comments.get(int(number), []))

    def add_comment(self, number):
        comments = self.server.comments.setdefault(int(number), [])
        comments.append(post(len(comments) + 1, "OWNER", self.sent["body"], user={"login": self.login}))
        return comments[-1]

    def list_reviews(self, number):
        return self.page(self.server.reviews)

    def reply_in_thread(self, number):
        """GitHub takes a reply only to the first comment of a thread."""
        for thread in self.server.threads:
            if thread["comments"]["nodes"][0]["fullDatabaseId"] == number:
                self.server.add_to_thread(thread, "OWNER", self.sent["body"], by_viewer=True)
                return {"id": 1, "body": self.sent["body"]}
        raise Refusal(404, "Not Found")

    def list_check_runs(self, commit):
        """A check is in progress when it is first asked for."""
        runs, log = self.server.check_runs, self.server.ci(commit)
        if log is None:
            return {"total_count": 0, "check_runs": []}
        if commit in runs:
            runs[commit] |= {"status": "completed", "conclusion": "failure" if log else "success"}
        run = {"id": len(runs) + 1, "name": "lint (3.12)", "head_sha": commit, "status": "in_progress"}
        run |= {"conclusion": None, "app": {"slug": "github-actions"}, "output": {"title": None, "summary": None}}
        return {"total_count": 1, "check_runs": [runs.setdefault(commit, run)]}

    def combined_status(self, commit):
        return {"sha": commit, "statuses": self.server.statuses}

    def redirect_to_log(self, number):
        self.location = f"http://{self.headers['Host']}/logs/{number}"
        return ""

    def get_log(self, number):
        [commit] = [commit for commit, run in self.server.check_runs.items() if run["id"] == int(number)]
        lines = [self.server.ci(commit), "##[error]Process completed with exit code 1.", "Cleaning up"]
        return "".join(f"2026-01-05T01:00:00.0000000Z {line}\n" for line in lines)

    def list_related(self, number, kind):
        return self.page(self.server.related[int(number), kind])

    def get_issue(self, number):
        return self.server.issues[int(number) - 1]
