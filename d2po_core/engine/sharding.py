"""Spreads a scorer over its devices, or between one and the host. FSDP2's fp32 shards are the master weights."""

import torch
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import CPUOffloadPolicy, MixedPrecisionPolicy, OffloadPolicy, fully_shard
from torch.distributed.tensor import DTensor

from d2po_core.engine.masters import as_master
from d2po_core.engine.ranks import Ranks
from d2po_core.engine.scorer import Scorer, decoder_layers


def shard(scorer: Scorer, ranks: Ranks, dtype: torch.dtype, *, offload: bool) -> None:
    """Layer by layer, so that no rank holds more than one whole layer in fp32."""
    ranks.connect()
    mesh = init_device_mesh(ranks.device.type, (ranks.count,))
    precision = MixedPrecisionPolicy(param_dtype=dtype, reduce_dtype=torch.float32, cast_forward_inputs=False)
    placement = CPUOffloadPolicy(pin_memory=ranks.device.type == "cuda") if offload else OffloadPolicy()
    module: nn.Module
    for module in (*decoder_layers(scorer.model), scorer):
        for parameter in module.parameters():
            if not isinstance(parameter, DTensor):
                as_master(parameter, dtype)
        fully_shard(module, mesh=mesh, mp_policy=precision, offload_policy=placement)
