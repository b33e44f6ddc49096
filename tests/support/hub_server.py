"""A dataset hub on loopback, which speaks as much of the Hugging Face protocol as huggingface_hub needs."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


def commit_of(revision):
    return hashlib.sha1(revision.encode()).hexdigest()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        status, body, headers = self._answer(unquote(urlsplit(self.path).path))
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET

    def _answer(self, path):
        if path in self.server.files:
            return 200, self.server.files[path], {}
        asked = re.fullmatch(r"(/api)?/datasets/([^/]+/[^/]+)(?:/(?:revision|resolve)/([^/]+))?/?(.*)", path)
        for (name, revision), (card, files) in self.server.datasets.items():
            commit = commit_of(revision)
            if not asked or asked[2] != name or (asked[3] or "main") not in (revision, commit):
                continue
            if not asked[1]:
                return (
                    200,
                    files[asked[4]],
                    {"X-Repo-Commit": commit, "ETag": hashlib.sha1(files[asked[4]]).hexdigest()},
                )
            siblings = [{"rfilename": file, "size": len(content)} for file, content in files.items()]
            return 200, json.dumps({"id": name, "sha": commit, "cardData": card, "siblings": siblings}).encode(), {}
        return 401, b"", {"X-Error-Code": "RepoNotFound"}

    def log_message(self, *_):
        pass


@contextmanager
def hub_server():
    """`datasets` maps a name and a revision to a card and files. `files` are served by path. It has no models."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.datasets, server.files = {}, {}
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()
