"""An OpenAI-compatible server on loopback. The model's name chooses how it judges."""

import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

JUDGE_KEY = "sk-test-judge-key"


def _reply(model, first, second):
    shorter = "[[TIE]]" if len(first) == len(second) else "[[A]]" if len(first) < len(second) else "[[B]]"
    match model:
        case "likes-short":
            return f"One answer says {first!r}. {shorter}", "stop"
        case "likes-first":
            return "[[A]]", "stop"
        case "unsure" if "hard" in first:
            return "I cannot say.", "stop"
        case "unsure":
            return shorter, "length" if "long" in first else "stop"


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        key = self.headers["Authorization"].removeprefix("Bearer ")
        self.server.keys.append(key)
        answers = re.findall(r"<answer_[AB]>\n(.*?)\n</answer_", request["messages"][0]["content"], re.DOTALL)
        if reply := key == JUDGE_KEY and _reply(request["model"], *answers):
            choice = {"index": 0, "message": {"role": "assistant", "content": reply[0]}, "finish_reason": reply[1]}
            status, body = 200, {"choices": [choice]}
        else:
            status, body = 401, {"error": {"message": f"The key {key} may not use this model."}}
        encoded = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(encoded)))
        self.end_headers()
        self.wfile.write(encoded)

    def log_message(self, *_):
        pass


@contextmanager
def judge_server():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.keys = []
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()
