"""The training loop: restore, update, validate, report, checkpoint."""

import math
import time
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor
from torch.nn.utils import clip_grads_with_norm_, get_total_norm

from d2po_core.data.example import Example
from d2po_core.engine.engine import Engine
from d2po_core.errors import Interrupted, NonFiniteError
from d2po_core.host import Host
from d2po_core.training.checkpoints import Checkpoints, RunState
from d2po_core.training.collapse import CollapseWatch
from d2po_core.training.measures import Figures, Measures, mean_figures

CHECKPOINT_SECONDS = 600


class Trainer:
    def __init__(
        self, engine: Engine, measures: Measures, checkpoints: Checkpoints, pins: dict[str, dict[str, str]], host: Host
    ) -> None:
        self.engine = engine
        self.measures = measures
        self.checkpoints = checkpoints
        self.pins = pins
        self.host = host
        self.data = measures.data
        self._scoring = measures.by_engine(engine)
        self.schedule = self.data.schedule
        self.settings = self.schedule.training
        self.weights: dict[str, Tensor] = {
            name: weight for name, weight in engine.scorer.model.named_parameters() if weight.requires_grad
        }
        self.optimizer = torch.optim.AdamW(
            [
                {
                    "params": [w for w in self.weights.values() if w.ndim > 1],
                    "weight_decay": self.settings.weight_decay,
                },
                {"params": [w for w in self.weights.values() if w.ndim <= 1], "weight_decay": 0.0},
            ],
            betas=(self.settings.adam_beta1, self.settings.adam_beta2),
            eps=self.settings.adam_epsilon,
            fused=True,
        )

    def run(self, done: int, watch: CollapseWatch) -> dict[str, Any]:
        """Train from the step after `done` to the end, and return the last step's metrics."""
        if done:
            self.checkpoints.restore(self.weights, self.optimizer, done)
        last, every = self.schedule.steps, self.settings.checkpoint_every
        saved_at = time.monotonic()
        metrics: dict[str, Any] = {}
        self.host.progress("training", done, last)
        try:
            for step in range(done + 1, last + 1):
                metrics = self._update(step)
                if len(self.data.held_out) and (step % self.schedule.validate_every == 0 or step == last):
                    metrics["validation"] = self._finite(self.measures.held_out(self._scoring), step)
                self.host.metrics(step, metrics)
                watch.see(step, metrics)
                self.host.progress("training", step, last)
                if step == last:
                    break
                due = step % every == 0 if every else time.monotonic() - saved_at >= CHECKPOINT_SECONDS
                wishes = self.engine.ranks.gather((due, self.host.stop_requested()))
                if any(map(any, wishes)):
                    self._check_weights(step)
                    self.checkpoints.save(RunState(step, self.engine.plan, self.pins), self.weights, self.optimizer)
                    saved_at = time.monotonic()
                if any(stop for _, stop in wishes):
                    raise Interrupted
        finally:
            self.checkpoints.wait()
        self._check_weights(last)
        return metrics

    def _update(self, step: int) -> dict[str, Any]:
        started = time.perf_counter()
        indices = self.schedule.batch(step).tolist()
        examples = [self.data.corpus.cut(index, self.data.training_needs) for index in indices]
        update = self.measures.update(indices, step, self._scoring)
        figures = mean_figures(
            self.engine.accumulate(examples, lambda i, scores: self.measures.loss(indices[i], scores, update))
        )
        for weight in self.weights.values():
            if weight.grad is None:  # an unused weight still needs optimiser state, for checkpoints to be alike
                weight.grad = torch.zeros_like(weight)
        norm = _norm([weight.grad for weight in self.weights.values() if weight.grad is not None])
        figures = self._finite(figures | {"grad_norm": norm.item()}, step)
        if self.settings.max_grad_norm and figures["grad_norm"] > self.settings.max_grad_norm:
            clip_grads_with_norm_(self.weights.values(), self.settings.max_grad_norm, norm)
        for group in self.optimizer.param_groups:
            group["lr"] = self.schedule.rate(step)
        self.optimizer.step()
        self.optimizer.zero_grad()
        seconds = time.perf_counter() - started
        return figures | {
            "learning_rate": self.schedule.rate(step),
            "epoch": step / self.schedule.steps_an_epoch,
            "pairs": len(examples),
            "tokens": sum(example.size for example in examples),
            "seconds": seconds,
            "pairs_per_second": len(examples) / seconds,
        }

    def _check_weights(self, step: int) -> None:
        """An update can break the model without showing in its own loss, which was taken before it."""
        example = self.data.corpus[int(self.schedule.batch(step)[0])]
        probe = Example(example.prompt[-4:], (example.responses[0][:4],), (0,))
        score = sum(response.sum().item() for response in self.engine.score([probe])[0])
        with torch.no_grad():
            self._finite({"norm of the weights": _norm(list(self.weights.values())).item(), "score": score}, step)

    def _finite(self, figures: Figures, step: int) -> Figures:
        for name, value in figures.items():
            if not math.isfinite(value):
                raise NonFiniteError(
                    f"The {name} was {value} at step {step}, so training stopped and no model was published. "
                    f"Lower training.learning_rate (it is {self.schedule.peak_rate:g}) or objective.beta.",
                    field="training.learning_rate",
                )
        return figures


def _norm(tensors: list[Tensor]) -> Tensor:
    norm = get_total_norm(tensors)
    return norm.full_tensor() if isinstance(norm, DTensor) else norm
