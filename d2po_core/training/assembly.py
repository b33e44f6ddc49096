"""Builds the engine for a policy or a reference: loads, checks, plans and places the model."""

from dataclasses import dataclass
from typing import Any

import torch
from torch.distributed.tensor import DTensor

from d2po_core.engine.engine import Engine
from d2po_core.engine.lora import fuse_adapters
from d2po_core.engine.masters import as_master
from d2po_core.engine.memory import STATE_BYTES, Plan, free_bytes, plan_memory
from d2po_core.engine.ranks import Ranks
from d2po_core.engine.scorer import AttentionPath, Scorer
from d2po_core.engine.sharding import shard
from d2po_core.engine.verify import Verdict, choose_path
from d2po_core.errors import OutOfMemoryError
from d2po_core.host import Host
from d2po_core.models import adapters
from d2po_core.models.loading import DTYPES, Model, keep_differentiable, load_model, load_skeleton
from d2po_core.models.sources import ModelSource
from d2po_core.specs import Training
from d2po_core.training.data import PreparedData


def bytes_a_weight(training: Training) -> float:
    """Of the model's own weights, with their optimiser state if they are trained."""
    if not training.lora:
        return 4 + STATE_BYTES
    return 0.5 if training.lora.quantize else DTYPES[training.precision].itemsize


@dataclass(frozen=True)
class Policy:
    engine: Engine
    adapter: Any
    """peft's handle, with LoRA."""
    base: ModelSource
    """The model under the adapter, or the one being trained."""


@dataclass(frozen=True)
class Assembler:
    training: Training
    data: PreparedData
    ranks: Ranks
    host: Host

    def policy(self, source: ModelSource, plan: Plan | None) -> Policy:
        """`plan` is that of the checkpoint being resumed."""
        lora = self.training.lora
        named_base = adapters.base_under(source, lora)
        base = adapters.as_whole_model(named_base, self.host.scratch)
        quantized = bool(lora and lora.quantize)
        dtype = DTYPES[self.training.precision]
        offload = self.training.offload_optimizer
        self._check_room(base, bytes_a_weight(self.training), offload)
        path = plan.path if plan else self._checked_path(base)

        model = load_model(base, dtype, quantize_on=self.ranks.device) if quantized else self._loaded(base, offload)
        adapter = lora and adapters.attach(model, source, lora, self.training.seed)
        if path != "plain" and type(model.get_output_embeddings()) is not torch.nn.Linear:
            # The fused head reads the weight directly, and would bypass the adapter.
            path = self._report(source, Verdict("plain", ["the adapter covers the output head"]))
        if quantized:
            keep_differentiable(model)
        elif lora:
            fuse_adapters(model)
        # peft keeps adapters in fp32 by itself, which is all that a quantised model needs.
        scorer = Scorer(model, path, self.ranks.device) if quantized else self._placed(model, path, offload)
        return Policy(self._engine(scorer, plan), adapter, named_base)

    def reference(self, source: ModelSource) -> Engine:
        whole = adapters.as_whole_model(source, self.host.scratch)
        dtype = DTYPES[self.training.precision]
        self._check_room(whole, dtype.itemsize, offload=False)
        path = self._checked_path(whole)
        model = self._loaded(whole, offload=False).requires_grad_(False)
        return self._engine(self._placed(model, path, offload=False), None)

    def _is_sharded(self, offload: bool) -> bool:
        return self.ranks.count > 1 or offload

    def _loaded(self, source: ModelSource, offload: bool) -> Model:
        """As stored, where the weights are then converted one by one."""
        is_whole_in_fp32 = self.training.precision == "fp32" and not self._is_sharded(offload)
        return load_model(source, torch.float32 if is_whole_in_fp32 else None)

    def _placed(self, model: Model, path: AttentionPath, offload: bool) -> Scorer:
        device, dtype = self.ranks.device, DTYPES[self.training.precision]
        if self._is_sharded(offload):
            shard(scorer := Scorer(model, path, device), self.ranks, dtype, offload=offload)
            return scorer
        for weight in model.parameters():
            as_master(weight, dtype, device)
        return Scorer(model, path, device, rounding=None if dtype == torch.float32 else dtype).to(device)

    def _checked_path(self, source: ModelSource) -> AttentionPath:
        verdict = self.ranks.from_first(
            lambda: choose_path(source, self.training.precision, self.data.longest_sequence, self.ranks.device)
        )
        return self._report(source, verdict)

    def _report(self, source: ModelSource, verdict: Verdict) -> AttentionPath:
        if verdict.rejections:
            self.host.event(
                "slow_path",
                f"{source.name} runs on the slower {verdict.path} path, because {'; '.join(verdict.rejections)}.",
                path=verdict.path,
            )
        return verdict.path

    def _free_bytes(self, device: torch.device) -> int:
        sharing = self.ranks.local_count if device.type == "cpu" else 1
        return min(self.ranks.gather(free_bytes(device) // sharing))

    def _check_room(self, source: ModelSource, size: float, offload: bool) -> None:
        """Fail with advice now, rather than be killed by the system later."""
        device = torch.device("cpu") if offload else self.ranks.device
        needed = load_skeleton(source).num_parameters() * size / self.ranks.count
        if needed > (free := self._free_bytes(device)):
            raise OutOfMemoryError(
                f"{source.name} needs {needed / 2**30:.1f} GiB on each {device.type} device before any activations, "
                f"and {free / 2**30:.1f} GiB are free. Set training.lora or training.offload_optimizer, "
                "ask for more resources.gpus, or choose a smaller model.",
                field=source.field,
            )

    def _engine(self, scorer: Scorer, plan: Plan | None) -> Engine:
        device, largest = self.ranks.device, self.data.largest_example
        if plan is None:
            shards = (p.to_local() if isinstance(p, DTensor) else p for p in scorer.parameters() if p.requires_grad)
            size = STATE_BYTES + (scorer.rounding.itemsize if scorer.rounding else 0)  # kept for the backward pass
            to_come = sum(size * shard.numel() for shard in shards if shard.device.type == device.type)
            room = self._free_bytes(device) - max(self.ranks.gather(to_come))
            config = scorer.model.config.get_text_config()
            plan = plan_memory(config, self.training.precision, scorer.path, largest, room, device)
        engine = Engine(scorer, plan, self.ranks, largest, self.host)
        while engine.plan.reductions < self.host.memory_failures:
            engine.reduce_plan()
        return engine
