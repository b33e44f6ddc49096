"""The one loader for policies, references, baselines and judges."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

import torch
from safetensors import SafetensorError
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForSequenceClassification,
    AutoTokenizer,
    BitsAndBytesConfig,
    PreTrainedConfig,
)

from d2po_core.data.chat import TEMPLATE_ERRORS, ChatEncoder
from d2po_core.errors import InvalidSpecError, NoChatTemplateError, UnsupportedModelError, lacking_extra
from d2po_core.models.sources import ModelSource

Model = Any
"""A transformers causal language model. Their shared attributes are set at run time, out of a type checker's sight."""

DTYPES = {"bf16": torch.bfloat16, "fp32": torch.float32}
_LOCAL: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}


def resolve_precision(precision: str, device: torch.device) -> str:
    if precision != "auto":
        return precision
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp32"
    # Without these instructions, bf16 products are emulated and about ten times slower than fp32.
    return "bf16" if torch.cpu._is_avx512_bf16_supported() else "fp32"


@contextmanager
def _blaming(source: ModelSource) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, KeyError, SafetensorError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise UnsupportedModelError(
            f"{source.name} does not load as the kind of model needed here, without remote code: {reason:.300}",
            field=source.field,
        ) from error


def load_config(source: ModelSource) -> PreTrainedConfig:
    with _blaming(source):
        config: PreTrainedConfig = AutoConfig.from_pretrained(source.config_folder, **_LOCAL)
    return config


def context_length(config: PreTrainedConfig) -> int | None:
    return getattr(config.get_text_config(), "max_position_embeddings", None)


def load_skeleton(source: ModelSource) -> Model:
    """The model's shapes, with no memory behind them."""
    config = load_config(source)
    with _blaming(source), torch.device("meta"):
        return AutoModelForCausalLM.from_config(config, trust_remote_code=False)


def load_encoder(source: ModelSource, chat_template: str | None = None) -> ChatEncoder:
    """`chat_template` replaces the tokenizer's own, also in what is saved from it."""
    with _blaming(source):
        tokenizer = AutoTokenizer.from_pretrained(source.tokenizer_folder, **_LOCAL)
    tokenizer.chat_template = chat_template or tokenizer.chat_template
    try:
        return ChatEncoder(tokenizer)
    except TEMPLATE_ERRORS as error:
        owner, field = ("", "chat_template") if chat_template else (f" of {source.name}", source.field)
        raise NoChatTemplateError(
            f"The chat template{owner} fails on a plain question and answer: {error!s:.300}", field=field
        ) from error


def load_model(
    source: ModelSource,
    dtype: torch.dtype | None,
    *,
    config: PreTrainedConfig | None = None,
    quantize_on: torch.device | None = None,
) -> Model:
    """The whole model in `source.folder`, with dropout off. Buffers stay fp32 whatever the `dtype`.

    With no `dtype` the weights stay as stored, mapped from their files and not yet read.
    """
    config = config or load_config(source)
    options: dict[str, Any] = {}
    if getattr(config.get_text_config(), "attn_logit_softcapping", None):
        options["attn_implementation"] = "eager"  # PyTorch's fused attention cannot cap
    if quantize_on:
        if not find_spec("bitsandbytes"):
            raise InvalidSpecError(lacking_extra("qlora"), field="training.lora.quantize")
        options["device_map"] = {"": quantize_on}
        options["quantization_config"] = BitsAndBytesConfig(
            load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=dtype
        )
    model = _load(AutoModelForCausalLM, source, config=config, dtype=dtype or "auto", **options)
    for module in model.modules():
        if scale := getattr(module, "scalar_embed_scale", None):  # Gemma makes this buffer in the weights' precision
            module.embed_scale = torch.tensor(scale, device=module.weight.device)
    return model


def keep_differentiable(quantized: Model) -> None:
    """On a CPU with bf16, bitsandbytes gives 4-bit layers in eval mode a kernel that passes no gradient."""
    from bitsandbytes.nn import Linear4bit

    for layer in quantized.modules():
        if isinstance(layer, Linear4bit):
            layer.train()


def load_reward_model(source: ModelSource, dtype: torch.dtype) -> tuple[Model, Any]:
    """A sequence classifier with one output, and its tokenizer."""
    model = _load(AutoModelForSequenceClassification, source, dtype=dtype)
    if model.config.num_labels != 1:
        raise UnsupportedModelError(
            f"{source.name} has {model.config.num_labels} outputs, where a reward model has one.", field=source.field
        )
    with _blaming(source):
        return model, AutoTokenizer.from_pretrained(source.tokenizer_folder, **_LOCAL)


def _load(kind: Any, source: ModelSource, **options: Any) -> Model:
    """Unless told not to use kernels, transformers replaces layers with code that it downloads."""
    with _blaming(source):
        loaded = kind.from_pretrained(
            source.folder, use_safetensors=True, use_kernels=False, output_loading_info=True, **options, **_LOCAL
        )
    model, report = loaded
    if missing := sorted(report["missing_keys"]):
        raise UnsupportedModelError(
            f"{source.name} lacks {len(missing)} weights that would be left random, such as {missing[0]}.",
            field=source.field,
        )
    return model.eval()
