"""Runs a scorer over any number of examples, within a memory plan and across ranks."""

import gc
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import torch
from torch import Tensor
from torch.distributed.fsdp import FSDPModule

from d2po_core.data.example import Example, as_tokens
from d2po_core.engine.memory import Plan
from d2po_core.engine.packing import micro_batches
from d2po_core.engine.ranks import Ranks
from d2po_core.engine.scorer import Scorer
from d2po_core.errors import NeedsSmallerPlan, OutOfMemoryError, is_out_of_memory
from d2po_core.host import Reporter

T = TypeVar("T")
Scores = list[Tensor]
"""For each response of an example, its tokens' log-probabilities, on the CPU."""

_FILLER = Example(as_tokens([0, 0]), (as_tokens([0]),))


class Engine:
    def __init__(self, scorer: Scorer, plan: Plan, ranks: Ranks, largest_example: int, reporter: Reporter) -> None:
        self.scorer = scorer
        self.plan = plan
        self.ranks = ranks
        self._largest_example = largest_example
        self._reporter = reporter

    def score(self, examples: Sequence[Example]) -> list[Scores]:
        """Without gradients. Every rank passes the same examples and gets all the scores."""

        @torch.no_grad()
        def own_share() -> dict[int, Scores]:
            return {index: scores for _, batch in self._passes(examples) for index, scores in batch.items()}

        scores = self._collect(own_share)
        if isinstance(self.scorer, FSDPModule):
            self.scorer.reshard()  # the root stays gathered for a backward pass that will not come
        return scores

    def accumulate(self, examples: Sequence[Example], loss_of: Callable[[int, Scores], tuple[Tensor, T]]) -> list[T]:
        """Leave the gradient of the mean loss in the parameters, and return what `loss_of` noted for each example."""

        def own_share() -> dict[int, T]:
            self.scorer.zero_grad()
            notes = {}
            for flat, batch in self._passes(examples):
                total = flat.sum() * 0  # a rank without work must still take part in the reduction
                for index, scores in batch.items():
                    loss, notes[index] = loss_of(index, scores)
                    total = total + loss
                # Sharded gradients are averaged over the ranks, so this makes them the mean over the examples.
                (total * self.ranks.count / len(examples)).backward()
            return notes

        return self._collect(own_share)

    def reduce_plan(self) -> None:
        smaller = self.plan.smaller(self._largest_example)
        if smaller is None:
            raise OutOfMemoryError(
                f"One pair of {self._largest_example} tokens does not fit in memory, even with recomputation. "
                "Lower training.max_length, set training.lora, or ask for more resources.gpus.",
                field="training.max_length",
            )
        self.plan = smaller
        self._reporter.event(
            "plan_reduced",
            f"Memory ran out. Going on with {smaller.token_budget} tokens a pass"
            f"{' and recomputed activations' if smaller.recompute else ''}.",
        )

    def _passes(self, examples: Sequence[Example]) -> Iterator[tuple[Tensor, dict[int, Scores]]]:
        """This rank's forward passes. All ranks make equally many, because each pass gathers weights from all."""
        self.scorer.recompute = self.plan.recompute
        budget = (
            0 if self.plan.path == "plain" else self.plan.token_budget
        )  # the plain path calls the model once an example
        shares = micro_batches([example.size for example in examples], budget, self.ranks.count)
        own = shares[self.ranks.rank]
        for turn in range(max(map(len, shares))):
            indices = own[turn] if turn < len(own) else []
            batch = [examples[index] for index in indices] or [_FILLER]
            flat = self.scorer(batch).cpu()
            self._reporter.pulse()
            pieces = iter(flat.split([length for example in batch for length in example.lengths]))
            yield flat, {index: [next(pieces) for _ in examples[index].responses] for index in indices}

    def _collect(self, own_share: Callable[[], dict[int, T]]) -> list[T]:
        shares = self.ranks.gather(self._within_memory(own_share))
        merged = {index: value for share in shares for index, value in share.items()}
        return [merged[index] for index in range(len(merged))]

    def _within_memory(self, work: Callable[[], T]) -> T:
        while True:
            try:
                return work()
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
            # Outside the handler, whose traceback keeps the failed pass's tensors alive.
            self._recover()
            self.reduce_plan()

    def _recover(self) -> None:
        if isinstance(self.scorer, FSDPModule):
            # Other ranks would be waiting inside a collective, and before torch 2.13 FSDP cannot forget half a pass.
            if self.ranks.count > 1 or not hasattr(self.scorer, "reset_iter_state"):
                raise NeedsSmallerPlan
            self.scorer.reset_iter_state()
        self.scorer.zero_grad()
        gc.collect()
        torch.cuda.empty_cache()
