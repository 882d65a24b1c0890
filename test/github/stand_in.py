"""GitHub on loopback, laid out like Enterprise Server, and held to its API description."""

import io
import itertools
import json
import subprocess
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

import description

TOKEN = "ghs_stand-in-token"
BOT = {"login": "github-actions[bot]"}
REPOSITORY = {"id": 1, "owner": {"login": "octo"}}
FORK = {"id": 2, "owner": {"login": "visitor"}}
API = "/api/v3/repos/octo/lib"
#: Later pages come under another path, as they do on GitHub.
LATER_PAGES = "/api/v3/repositories/1"


class GitHub:
    def __init__(self, folder):
        self.folder = folder
        self.remote = folder / "octo" / "lib"
        subprocess.run(["git", "init", "--quiet", "--bare", self.remote], check=True)
        self.ids = itertools.count(100)
        self.pulls, self.runs, self.comments, self.issues = [], [], [], []
        self.jobs, self.artifacts, self.blobs = {}, {}, {}
        self.requests, self.violations = [], []
        #: (method, status, headers, text, whether the request takes effect): each answers once.
        self.faults = []
        self.has_issues = True
        #: What the search index has of the runs, if it lags.
        self.indexed = None
        routes = {
            ("GET", "/pulls"): self._list_pulls,
            ("GET", "/pulls/{pull_number}"): lambda n, **_: _one(self.pulls, "number", n),
            ("GET", "/issues/{issue_number}/comments"): lambda n, **_: self.comments,
            ("POST", "/issues/{issue_number}/comments"): lambda n, **b: self.add_comment(**b),
            ("PATCH", "/issues/comments/{comment_id}"): lambda n, **b: _edit(
                self.comments, "id", n, b
            ),
            ("GET", "/issues"): lambda creator, **_: [
                i for i in self.issues if i["user"]["login"] == creator
            ],
            ("POST", "/issues"): self.add_issue,
            ("PATCH", "/issues/{issue_number}"): lambda n, **b: _edit(self.issues, "number", n, b),
            ("GET", "/actions/workflows/{workflow_id}/runs"): self._list_runs,
            ("GET", "/actions/runs/{run_id}"): lambda n, **_: _one(self.runs, "id", n),
            ("GET", "/actions/runs/{run_id}/jobs"): lambda n, **_: ("jobs", self.jobs[int(n)]),
            ("GET", "/actions/runs/{run_id}/artifacts"): lambda n, **_: (
                "artifacts",
                self.artifacts[int(n)],
            ),
            ("GET", "/actions/artifacts/{artifact_id}/{archive_format}"): None,
        }
        self._routes = [(description.Operation(*key), handler) for key, handler in routes.items()]
        self._servers = [_serve(self._api), _serve(self._storage)]
        self.origin, self.storage = (f"http://127.0.0.1:{s.server_port}" for s in self._servers)

    def close(self):
        for server in self._servers:
            server.shutdown()
            server.server_close()

    def environment(self):
        return {
            "GITHUB_API_URL": f"{self.origin}/api/v3",
            "GITHUB_SERVER_URL": self.folder.as_uri(),
            "GITHUB_REPOSITORY": "octo/lib",
            "GITHUB_TOKEN": TOKEN,
        }

    def add_comment(self, body, user=BOT):
        self.comments.append({"id": next(self.ids), "body": body, "user": user})
        return self.comments[-1]

    def add_issue(self, **fields):
        self.issues.append({"number": next(self.ids), "user": BOT, "state": "open", **fields})
        return self.issues[-1]

    def add_pull(self, sha, number=7, source=FORK):
        head = {"sha": sha, "ref": "main", "repo": source}
        self.pulls.append({"number": number, "state": "open", "head": head, "labels": []})
        return self.pulls[-1]

    def add_run(self, sha, event="pull_request", number=7, **fields):
        run_id = next(self.ids)
        run = {
            "id": run_id,
            "run_attempt": 1,
            "event": event,
            "status": "in_progress",
            "conclusion": None,
            "head_sha": sha,
            "path": ".github/workflows/compile.yml",
            "head_branch": "main",
            "display_title": f"A change (#{number})",
            "html_url": f"https://github.test/octo/lib/actions/runs/{run_id}",
            "repository": REPOSITORY,
            "head_repository": FORK if event == "pull_request" else REPOSITORY,
        }
        self.runs.append(run | fields)
        self.jobs[run_id], self.artifacts[run_id] = [], []
        return self.runs[-1]

    def finish(self, run, conclusions):
        worst = "success" if set(conclusions.values()) == {"success"} else "failure"
        run |= {"status": "completed", "conclusion": worst}
        self.jobs[run["id"]] = [
            {"name": name, "conclusion": conclusion, "html_url": f"{run['html_url']}/job/{number}"}
            for number, (name, conclusion) in enumerate(conclusions.items())
        ]

    def hold_for_approval(self, run):
        """As GitHub does with a first-time contributor's run. It has no job and no artifact."""
        run |= {"status": "completed", "conclusion": "action_required"}

    def upload(self, run, name, files, **fields):
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
            for path, content in files.items():
                archive.writestr(path, content)
        artifact = {
            "id": next(self.ids),
            "name": name,
            "size_in_bytes": buffer.tell(),
            "expired": False,
        }
        self.blobs[f"/{artifact['id']}"] = buffer.getvalue()
        self.artifacts[run["id"]].append(artifact | fields)
        return artifact

    def event(self, run):
        action = "completed" if run["status"] == "completed" else "in_progress"
        repository = {"default_branch": "main", "full_name": "octo/lib"}
        return {"action": action, "workflow_run": run, "repository": repository}

    def _list_pulls(self, head, state, **_):
        def label(pull):
            return f"{pull['head']['repo']['owner']['login']}:{pull['head']['ref']}"

        return [pull for pull in self.pulls if (label(pull), pull["state"]) == (head, state)]

    def _list_runs(self, workflow, head_sha, event, **_):
        assert workflow == "compile.yml"
        return "workflow_runs", [
            r
            for r in (self.runs if self.indexed is None else self.indexed)
            if (r["head_sha"], r["event"]) == (head_sha, event)
        ]

    def _storage(self, method, url, headers, body):
        if "Authorization" in headers:
            self.violations.append("the token went to the storage host")
        return 200, {}, self.blobs[urlsplit(url).path]

    def _api(self, method, url, headers, body):
        self.requests.append((method, url))
        expected = {"Authorization": f"Bearer {TOKEN}", "X-GitHub-Api-Version": "2022-11-28"}
        expected |= {"Accept": "application/vnd.github+json", "User-Agent": "compileci"}
        self.violations += [
            f"header {name}" for name, value in expected.items() if headers[name] != value
        ]
        if self.faults and self.faults[0][0] == method:
            _, status, reply_headers, text, takes_effect = self.faults.pop(0)
            if takes_effect:
                self._route(method, url, body)
            return status, reply_headers, json.dumps({"message": text}).encode()
        return self._route(method, url, body)

    def _route(self, method, url, body):
        path = urlsplit(url).path.replace(LATER_PAGES, API).removeprefix(API)
        query, fields = dict(parse_qsl(urlsplit(url).query)), json.loads(body or "{}")
        for operation, handler in self._routes:
            if operation.method == method and (found := operation.pattern.fullmatch(path)):
                self.violations += operation.request_errors(query, fields)
                if handler is None:
                    return 302, {"Location": f"{self.storage}/{found[1]}?signature=secret"}, b""
                if (method, path) == ("POST", "/issues") and not self.has_issues:
                    assert "410" in operation.spec["responses"]
                    return 410, {}, b'{"message": "Issues are disabled for this repo"}'
                if len(fields.get("body", "").encode()) > 65_536:
                    return 422, {}, b'{"message": "Validation Failed"}'
                reply = handler(*found.groups(), **query, **fields)
                return (
                    self._reply(operation, reply, path, query)
                    if reply is not None
                    else (404, {}, b"{}")
                )
        self.violations.append(f"no such operation: {method} {url}")
        return 404, {}, b"{}"

    def _reply(self, operation, reply, path, query):
        key, reply = reply if isinstance(reply, tuple) else (None, reply)
        headers = {}
        if isinstance(reply, list):
            page, size, total = (
                int(query.get("page", 1)),
                int(query.get("per_page", 30)),
                len(reply),
            )
            if page * size < total:
                later = f"{self.origin}{LATER_PAGES}{path}?{urlencode(query | {'page': page + 1})}"
                headers["Link"] = f'<{self.origin}/wrong>; rel="prev", <{later}>; rel="next"'
            reply = reply[(page - 1) * size : page * size]
            reply = {"total_count": total, key: reply} if key else reply
        status = 201 if operation.method == "POST" else 200
        schema = operation.reply_schema(status)
        reply = description.filled(schema, reply)
        self.violations += description.errors(reply, schema)
        return status, headers, json.dumps(reply).encode()


def _one(items, key, value):
    return next((item for item in items if item[key] == int(value)), None)


def _edit(items, key, value, fields):
    if item := _one(items, key, value):
        item |= fields
    return item


def _serve(answer):
    class Handler(BaseHTTPRequestHandler):
        def handle_any(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, headers, content = answer(self.command, self.path, self.headers, body)
            self.send_response(status)
            for name, value in {**headers, "Content-Length": len(content)}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_POST = do_PATCH = handle_any  # noqa: N815

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    return server
