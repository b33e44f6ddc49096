"""One training run from start to finish."""

import gc
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any

import torch

from d2po_core.data.chat import ChatEncoder
from d2po_core.engine.ranks import Ranks
from d2po_core.engine.reference import FrozenScores
from d2po_core.host import Host
from d2po_core.models import adapters
from d2po_core.models.export import export_adapter, export_tokenizer, export_weights
from d2po_core.models.loading import DTYPES, resolve_precision
from d2po_core.models.sources import ModelSource
from d2po_core.specs import Training, TrainSpec
from d2po_core.specs.objectives import uses_reference
from d2po_core.training.assembly import Assembler, Policy
from d2po_core.training.checkpoints import Checkpoints, RunState
from d2po_core.training.collapse import CollapseWatch
from d2po_core.training.data import PreparedData, RecordFile, prepare_data
from d2po_core.training.inputs import Inputs
from d2po_core.training.loop import Trainer
from d2po_core.training.measures import Measures
from d2po_core.training.resolve import resolve_encoder, resolve_training, with_schedule
from d2po_core.training.token_cache import TokenCache


@dataclass(frozen=True)
class Trained:
    spec: TrainSpec
    """With every default resolved."""
    result: dict[str, Any]
    folder: Path
    """The exported model, on the first rank's node."""
    data: PreparedData
    held_out_wins: dict[str, float]
    """Held-out accuracy by prompt, with which runs can be compared pair by pair."""


def train(spec: TrainSpec, inputs: Inputs, host: Host, ranks: Ranks) -> Trained:
    host.progress("preparing")
    checkpoints = Checkpoints(host, ranks)
    resumed = checkpoints.fetch()
    spec, encoder, data, were_tokens_kept = _prepare(spec, inputs, resumed, host, ranks)
    host.resolved(spec.model_dump(mode="json"))

    host.progress("loading")
    policy, start, reference = _load_and_score(spec, inputs, Assembler(spec.training, data, ranks, host), resumed)
    plan = policy.engine.plan
    host.event(
        "plan",
        f"Training in {plan.precision} on {ranks.count} {ranks.device.type} device(s), with {plan.path} attention, "
        f"{plan.token_budget} tokens a pass and {'recomputed' if plan.recompute else 'stored'} activations.",
        **asdict(plan),
    )
    if resumed:
        host.event("resumed", f"Resuming after step {resumed.step}.", step=resumed.step)
    measures = Measures(spec.objective, data, reference)
    pins = {frozen.identity: frozen.entries for frozen in (start, reference) if frozen}
    before = measures.held_out(start.whole) if len(data.held_out) else {}
    watch = CollapseWatch(host, reference is start, before.get("logp_chosen"))
    last = Trainer(policy.engine, measures, checkpoints, pins, host).run(resumed.step if resumed else 0, watch)

    host.progress("exporting")
    folder = host.scratch / "model"
    _export(policy, spec.training, folder, ranks)
    if ranks.is_first:
        export_tokenizer(encoder, folder)
    result = {
        "steps": data.schedule.steps,
        "final_loss": last["loss"],
        "held_out": {"before": before, "after": last["validation"]} if before else None,
        "data": data.report,
        "reference_pairs_computed": reference.computed if reference else 0,
        "tokens_reused": were_tokens_kept,
        "plan": asdict(policy.engine.plan),
    }
    return Trained(spec, result, folder, data, measures.wins_by_prompt)


def fill_caches(specs: Sequence[TrainSpec], inputs: Inputs, host: Host, ranks: Ranks) -> dict[str, Any]:
    """Tokenise, and score the untrained model as far as any of the runs needs. They must share their tokens."""
    host.progress("preparing")
    # The last one scores: it has a reference if any has, and needs the least memory.
    *others, spec = sorted(specs, key=lambda spec: (uses_reference(spec.objective), bool(spec.training.lora)))
    spec, _, data, _ = _prepare(spec, inputs, None, host, ranks)
    for other in others:
        own = _prepare(other, inputs, None, host, ranks)[2]
        data = data.also_serving(own, needs_reference=uses_reference(other.objective))
    host.progress("loading")
    _, start, reference = _load_and_score(spec, inputs, Assembler(spec.training, data, ranks, host), None)
    return {"reference_pairs_computed": (reference or start).computed}


def _prepare(
    spec: TrainSpec, inputs: Inputs, resumed: RunState | None, host: Host, ranks: Ranks
) -> tuple[TrainSpec, ChatEncoder, PreparedData, bool]:
    """The resolved spec, its encoder, its data, and whether the tokens came from the cache."""
    precisions = set(ranks.gather(resolve_precision(spec.training.precision, ranks.device)))
    precision = resumed.plan.precision if resumed else "fp32" if "fp32" in precisions else "bf16"
    spec, encoder = resolve_encoder(resolve_training(spec, inputs, precision, host), inputs, host)
    validation = RecordFile(inputs.validation_records) if inputs.validation_records else None
    tokens = TokenCache(host.cache, spec, inputs, encoder, may_write=ranks.is_first)
    (tokens_file := host.scratch / f"tokens-{ranks.rank}").unlink(missing_ok=True)  # an earlier corpus may map it
    data = prepare_data(spec, encoder, RecordFile(inputs.records), validation, tokens_file, host, tokens)
    return with_schedule(spec, data.schedule), encoder, data, tokens.was_used


def _load_and_score(
    spec: TrainSpec, inputs: Inputs, assembler: Assembler, resumed: RunState | None
) -> tuple[Policy, FrozenScores, FrozenScores | None]:
    """The policy as it starts, its scores then, and the reference's.

    A checkpoint is restored only after this, so a resumed job cannot take its reference from trained weights.
    """
    data, ranks, host = assembler.data, assembler.ranks, assembler.host
    pinned = resumed.pinned_entries if resumed else {}
    all_needs = data.training_needs + data.held_out_needs

    def frozen(role: str, source: ModelSource, quantize: str | None) -> FrozenScores:
        identity = f"{source.fingerprint}:{spec.training.precision}:{quantize}"
        return FrozenScores(data.corpus, identity, host.scratch / f"scores-{role}-{ranks.rank}")

    separate = None
    if other := inputs.reference:
        separate = frozen("reference", other, None)
        separate.fill(
            all_needs, pinned.get(separate.identity, {}), cache(lambda: assembler.reference(other)), ranks, host
        )
        gc.collect()  # the reference leaves memory before the policy enters it
        torch.cuda.empty_cache()

    policy = assembler.policy(inputs.model, resumed.plan if resumed else None)
    start = frozen("start", inputs.model, spec.training.lora.quantize if spec.training.lora else None)
    is_reference = not separate and uses_reference(spec.objective)
    needs = all_needs if is_reference else data.held_out_needs
    start.fill(needs, pinned.get(start.identity, {}), lambda: policy.engine, ranks, host)
    return policy, start, start if is_reference else separate


def _export(policy: Policy, training: Training, folder: Path, ranks: Ranks) -> None:
    dtype = DTYPES[training.export_precision or training.precision]
    if not training.lora:
        export_weights(policy.engine.scorer.model, folder, dtype, write=ranks.is_first)
    elif not training.lora.merge:
        export_adapter(policy.adapter, policy.base, folder, dtype, write=ranks.is_first)
    else:
        adapter = folder.with_name("adapter")
        export_adapter(policy.adapter, policy.base, adapter, torch.float32, write=ranks.is_first)
        if ranks.is_first:
            adapters.merge(adapter, adapters.as_whole_model(policy.base, folder.parent), folder, dtype)
