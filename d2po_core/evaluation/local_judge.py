"""A chat model as judge. Its verdict is the likelier of two letters, so even a small model always gives one."""

from collections.abc import Iterator, Sequence

import torch

from d2po_core.data.chat import ChatEncoder
from d2po_core.data.records import Record
from d2po_core.engine.scorer import last_logits
from d2po_core.evaluation.judges import Question, Verdict
from d2po_core.models.loading import Model, context_length

_INSTRUCTION = " Reply with one letter: A or B."


class LocalJudge:
    def __init__(self, model: Model, encoder: ChatEncoder) -> None:
        self.model = model
        self.encoder = encoder
        self._letters = [int(tokens[-1]) for tokens in encoder.tokenize(["A", "B"])]

    def compare(self, questions: Sequence[Question]) -> Iterator[Verdict]:
        return map(self._ask, questions)

    @torch.no_grad()
    def _ask(self, question: Question) -> Verdict:
        message = {"role": "user", "content": question.text() + _INSTRUCTION}
        # A thinking template would otherwise expect reasoning where the letter is read.
        record = Record(line=0, prompt=[message], responses=[], template_arguments={"enable_thinking": False})
        tokens = self.encoder.prompt_tokens(record)
        if len(tokens) > (context_length(self.model.config) or len(tokens)):
            return Verdict(None, f"The comparison has {len(tokens)} tokens, more than the judge's context.")
        logits = last_logits(self.model, torch.tensor(tokens, dtype=torch.long, device=self.model.device)[None], 1)
        first = logits[0, 0, self._letters].float().softmax(0)[0].item()
        if not 0 <= first <= 1:
            return Verdict(None, "The judge's scores are not finite.")
        reason = f"The judge gives A a probability of {first:.3f} against B."
        return Verdict("first" if first > 0.5 else "second" if first < 0.5 else "tie", reason)
