"""GitHub's REST API for the comments of one pull request, on loopback.

Written from "REST API endpoints for issue comments" at docs.github.com/rest/issues/comments. The size limit
is not documented there: it is the one that GitHub's 422 reply names.
"""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit

BOT = {"id": 1, "login": "github-actions[bot]", "type": "Bot"}
PERSON = {"id": 2, "login": "maintainer", "type": "User"}
USERS = {"workflow": BOT, "read-only": BOT, "personal": PERSON}
ISSUES = "/api/v3/repos/team/kernels/issues"
FORBIDDEN = 403, {"message": "Resource not accessible by integration"}


class FakeGitHub(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.comments = f"http://127.0.0.1:{self.server_port}/api/v3", []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def add(self, body, user):
        self.comments.append({"id": 1000 + len(self.comments), "body": body, "user": user})
        return self.comments[-1]


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        token, url = self.headers["Authorization"].removeprefix("Bearer "), urlsplit(self.path)
        sent = self.rfile.read(int(self.headers["Content-Length"] or 0))
        route, comments = f"{self.command} {url.path}", self.server.comments
        if not (user := USERS.get(token)):
            return 401, {"message": "Bad credentials"}
        if route == "GET /api/v3/user":
            return FORBIDDEN if user is BOT else (200, user)
        if route == f"GET {ISSUES}/7/comments":
            query = dict(parse_qsl(url.query))
            size, page = min(int(query.get("per_page", 30)), 100), int(query.get("page", 1))
            if size * page < len(comments):
                self.next = f"http://{self.headers['Host']}{url.path}?per_page={size}&page={page + 1}"
            return 200, comments[size * (page - 1) : size * page]
        if token == "read-only":
            return FORBIDDEN
        if len(body := json.loads(sent)["body"]) > 65_536:
            errors = [{"message": "Body is too long (maximum is 65536 characters)"}]
            return 422, {"message": "Validation Failed", "errors": errors}
        if route == f"POST {ISSUES}/7/comments":
            return 201, self.server.add(body, user)
        if found := re.fullmatch(rf"PATCH {ISSUES}/comments/(\d+)", route):
            comments[int(found[1]) - 1000]["body"] = body
            return 200, comments[int(found[1]) - 1000]
        return 404, {"message": "Not Found"}

    def do_GET(self):
        self.next = None
        status, reply = self.answer()
        self.send_response(status)
        self.send_header("Content-Type", "application/json; charset=utf-8")
        if self.next:
            self.send_header("Link", f'<{self.next}>; rel="next"')
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    do_POST = do_PATCH = do_GET

    def log_message(self, *_):
        pass
