"""An OpenAI-compatible server and a scoring endpoint on loopback. The model's name chooses how it behaves."""

import json
import re
import threading
import time
import zlib
from collections import Counter
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

JUDGE_KEY = "sk-test-judge-key"
USAGE = {"prompt_tokens": 1000, "completion_tokens": 100}
MISHAPS = ("rate_limit", "error", "stall", "cut_off", "ramble", "hang_up", "not_json")
_ANSWERS = re.compile(
    r"<answer_\w>\n(.*?)\n</answer_|Start of Assistant(?: \w)?'s Answer(?:\|>|\])\n(.*?)\n.\|?The End of Assistant"
    r'|"output": """(.*?)"""\n    }|### Assistant A:\n(.*?)\n\n<\|The End',
    re.DOTALL,
)


def _verdict(request):
    """Prefers the shorter answer, and rates an answer by its length."""
    text = next(message["content"] for message in request["messages"] if message["role"] == "user")
    answers = ["".join(groups) for groups in _ANSWERS.findall(text)]
    if len(answers) == 1:
        return {"message": {"content": f"Rating: [[{rating_of(answers[0])}]]"}}
    if len(answers) > 2:
        ranked = sorted(range(len(answers)), key=lambda place: len(answers[place]))
        return {"message": {"content": f"So: [[{', '.join('ABCDEFGH'[place] for place in ranked)}]]"}}
    first, second = map(len, answers)
    lead = 1 if request["model"] == "likes-first" else (first < second) - (first > second)
    if request.get("logprobs"):
        top = [{"token": "m", "logprob": -1 + lead}, {"token": "M", "logprob": -1 - lead}]
        logprobs = None if request["model"] == "no-logprobs" else {"content": [{"top_logprobs": top}]}
        return {"message": {"content": "m"}, "logprobs": logprobs, "finish_reason": "length"}
    if request.get("tool_choice"):
        ranking = json.dumps({"ordered_models": [{"model": "m", "rank": 1 if lead >= 0 else 2}]})
        return {"message": {"content": None, "tool_calls": [{"function": {"arguments": ranking}}]}}
    if request["model"] == "unsure" and "hard" in answers[0]:
        return {"message": {"content": "I cannot say."}}
    label = ("A=B", "A>B", "B>A")[lead].replace(">", ">>" if "far" in "".join(answers) else ">")
    return {"message": {"content": f"One answer says {answers[0][:40]!r}. So: [[{label}]]"}}


def rating_of(answer):
    return 1 + len(answer.rpartition("### Assistant A:\n")[2]) % 10


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        server, request = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        key = self.headers.get("Authorization", "").removeprefix("Bearer ")
        question = json.dumps([request["model"], request["messages"][:2]])
        with server.lock:
            server.keys.append(key)
            server.requests.append(request)
            server.arrivals.append(time.monotonic())
            server.asked[question] += 1
            server.busy += 1
            server.most_busy = max(server.most_busy, server.busy)
            is_dead = server.dies_after is not None and server.served.total() >= server.dies_after
            is_held = server.holds_after is not None and server.served.total() >= server.holds_after
            is_first = request["model"] == "flaky" and server.asked[question] == 1
            mishap = (
                "hang_up"
                if is_dead or is_held
                else MISHAPS[zlib.crc32(question.encode()) % len(MISHAPS)]
                if is_first
                else None
            )
            server.mishaps[mishap] += 1
            server.served[question] += mishap is None
        while is_held and server.holds_after is not None:
            time.sleep(0.01)
        time.sleep(server.latency + server.stall * (mishap == "stall"))
        with server.lock:
            server.busy -= 1
        if key != JUDGE_KEY or request["model"] == "broken":
            return self._send(401, {"error": {"message": f"The key {key} may not use this model."}})
        return self._misbehave(mishap) if mishap else self._send(200, self._reply(request) | {"usage": USAGE})

    def _reply(self, request):
        last = request["messages"][-1]["content"]
        if self.path == "/score":
            return {"score": -len(last)}
        return {"choices": [{"message": {"content": last[:9]}} if request["model"] == "echo" else _verdict(request)]}

    def _misbehave(self, mishap):
        match mishap:
            case "rate_limit":
                self._send(429, {}, {"Retry-After": self.server.retry_after})
                self.server.limited_at.append(time.monotonic())
            case "error":
                self._send(503, {})
            case "cut_off" | "ramble":
                top = {"content": [{"top_logprobs": [{"token": "Hm", "logprob": 0}]}]}
                ending = "length" if mishap == "cut_off" else "stop"
                text = "Perhaps [[9]], but" if mishap == "cut_off" else "Let me think."
                self._send(
                    200,
                    {
                        "choices": [{"message": {"content": text}, "logprobs": top, "finish_reason": ending}],
                        "usage": USAGE,
                    },
                )
            case "not_json":
                self._send(200, "<html>")
            case _:
                self.close_connection = True

    def _send(self, status, body, headers=None):
        encoded = (body if isinstance(body, str) else json.dumps(body)).encode()
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in {"Content-Length": len(encoded), **(headers or {})}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(encoded)

    def log_message(self, *_):
        pass


class JudgeServer(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.lock, self.busy = threading.Lock(), 0
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.reset()

    def reset(self):
        self.keys, self.requests, self.arrivals, self.limited_at = [], [], [], []
        self.holds_after = None
        self.asked, self.served, self.mishaps = Counter(), Counter(), Counter()
        self.latency, self.stall, self.retry_after, self.dies_after, self.most_busy = 0, 1.5, "0.1", None, 0


@contextmanager
def judge_server():
    with JudgeServer() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()
