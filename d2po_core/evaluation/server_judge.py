"""A judge behind an OpenAI-compatible chat endpoint."""

import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import openai

from d2po_core.evaluation.judges import JudgeServer, Question, Verdict

_INSTRUCTION = " Give your reasons in a few sentences, then end with exactly one of [[A]], [[B]] or [[TIE]]."
_LABEL = re.compile(r"\[\[\s*(A|B|TIE)\s*\]\]", re.IGNORECASE)
_WINNERS: dict[str, Literal["first", "second", "tie"]] = {"A": "first", "B": "second", "TIE": "tie"}


class ServerJudge:
    def __init__(self, server: JudgeServer) -> None:
        self.server = server
        # Never empty, or the library would send this server the OPENAI_API_KEY of the environment.
        self._key = (server.api_key and server.api_key.get_secret_value()) or "no-key-given"
        self._client = openai.OpenAI(
            base_url=str(server.base_url), api_key=self._key, timeout=server.timeout_seconds, max_retries=server.retries
        )

    def compare(self, questions: Sequence[Question]) -> Iterator[Verdict]:
        with ThreadPoolExecutor(self.server.concurrency) as pool:
            yield from pool.map(self._ask, questions)

    def _ask(self, question: Question) -> Verdict:
        try:
            reply = self._client.chat.completions.create(
                model=self.server.model,
                messages=[{"role": "user", "content": question.text() + _INSTRUCTION}],
                extra_body=self.server.options,
            )
            choice = reply.choices[0]
            text = (choice.message.content or "").encode(errors="replace").decode()
        except openai.OpenAIError as error:
            return Verdict(None, f"The call failed: {str(error).replace(self._key, '***'):.300}")
        except (AttributeError, IndexError, TypeError, ValueError):
            return Verdict(None, "The server's reply is not a chat completion.")
        if choice.finish_reason == "length":
            return Verdict(None, f"The reply was cut off: {text}")
        # The last label counts, since the reasons may quote one from an answer.
        labels = _LABEL.findall(text)
        return (
            Verdict(_WINNERS[labels[-1].upper()], text)
            if labels
            else Verdict(None, f"The reply has no verdict: {text}")
        )
