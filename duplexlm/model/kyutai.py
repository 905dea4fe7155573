"""Kyutai's config.json, as our config and back."""

from dataclasses import asdict
from typing import Any

from duplexlm.model.config import ModelConfig, Sampling, TransformerConfig

WEIGHTS, Q8_WEIGHTS = "model.safetensors", "model.q8.safetensors"
MIMI = "tokenizer-e351c8d8-checkpoint125.safetensors"
TOKENIZER, LORA, VOICES = "tokenizer_spm_32k_3.model", "lora.safetensors", "voices.tgz"

_SIZES: dict[str, Any] = {
    "dim": 4096, "num_layers": 32, "num_heads": 32, "hidden_scale": 4.125, "context": 3000,
    "max_period": 10_000, "text_card": 32_000, "depformer_dim": 1024, "depformer_num_layers": 6,
    "depformer_num_heads": 16, "depformer_dim_feedforward": 4224,
}  # fmt: skip
# Other values make another architecture.
_FIXED: dict[str, Any] = {
    "n_q": 16, "card": 2048, "existing_text_padding_id": 3, "causal": True, "layer_scale": None,
    "gating": "silu", "norm": "rms_norm_f32", "positional_embedding": "rope",
    "depformer_layer_scale": None, "depformer_multi_linear": True, "depformer_gating": "silu",
    "depformer_pos_emb": "none", "depformer_weights_per_step": True,
    "delays": [0, *([0] + [1] * 7) * 2],
}  # fmt: skip
_UNUSED = (
    "conditioners", "fuser", "cross_attention", "norm_emb", "bias_proj", "depformer_norm",
    "extra_heads_num_heads", "depformer_weights_per_step_schedule", "mimi_config_name",
    "depformer_low_rank_embeddings", "demux_second_stream", "demux_second_text_stream",
    "existing_text_end_padding_id",
)  # fmt: skip


def config_from(saved: dict[str, Any], takes_prompts: bool, language: str) -> ModelConfig:
    """Raises ValueError or TypeError for a model that is not shaped like Moshi."""
    for key, value in saved.items():
        is_other = key in _FIXED and value != _FIXED[key]
        is_other |= key == "model_type" and value not in ("moshi", "personaplex")
        is_other |= (key == "dep_q" and value not in (8, 16)) or (key in _UNUSED and bool(value))
        if is_other:
            raise ValueError(f"`{key}` is {value!r}, which only another kind of model has")
    size = _SIZES | {key: saved[key] for key in _SIZES.keys() & saved.keys()}
    dim, width = size["dim"], size["depformer_dim"]
    depth_feedforward = size["depformer_dim_feedforward"] or int(size["hidden_scale"] * width)
    sampling = dict(saved.get("lm_gen_config") or {})
    if not sampling.pop("use_sampling", True):
        sampling |= {"temp": 0, "temp_text": 0}
    return ModelConfig(
        temporal=TransformerConfig(
            dim=dim,
            layers=size["num_layers"],
            heads=size["num_heads"],
            hidden=_hidden(int(size["hidden_scale"] * dim), dim),
            context=size["context"],
            max_period=float(size["max_period"]),
        ),
        depth=TransformerConfig(
            dim=width,
            layers=size["depformer_num_layers"],
            heads=size["depformer_num_heads"],
            hidden=_hidden(depth_feedforward, width),
            context=8,
            rotary=False,
        ),
        text_card=size["text_card"],
        duplex_heads=False,
        takes_prompts=takes_prompts,
        language=language,
        sampling=Sampling(**sampling),
    )


def config_for(config: ModelConfig) -> dict[str, Any]:
    """Raises ValueError for a shape that Kyutai's config cannot state."""
    temporal, depth = config.temporal, config.depth
    if not depth or depth.rotary or not temporal.rotary or depth.context < config.codebooks:
        raise ValueError("Moshi has rotary positions over time only, and a depth context of 8")
    return _FIXED | {
        "dim": temporal.dim,
        "num_layers": temporal.layers,
        "num_heads": temporal.heads,
        # The half keeps the product from being rounded down.
        "hidden_scale": (_feedforward(temporal) + 0.5 * bool(temporal.dim & (temporal.dim - 1)))
        / temporal.dim,
        "context": temporal.context,
        "max_period": temporal.max_period,
        "text_card": config.text_card,
        "dep_q": config.codebooks,
        "depformer_dim": depth.dim,
        "depformer_num_layers": depth.layers,
        "depformer_num_heads": depth.heads,
        "depformer_dim_feedforward": _feedforward(depth),
        "lm_gen_config": asdict(config.sampling),
        "model_type": "personaplex" if config.takes_prompts else "moshi",
        "model_id": {"language": config.language},
    }


def _hidden(feedforward: int, dim: int) -> int:
    return 21 * dim // 8 if feedforward == 4 * dim else 2 * feedforward // 3


def _feedforward(shape: TransformerConfig) -> int:
    least = -(-3 * shape.hidden // 2)
    for size in (least, least + 1, 4 * shape.dim):
        if _hidden(size, shape.dim) == shape.hidden:
            return size
    raise ValueError(f"no feed-forward size of Moshi's gives a `hidden` of {shape.hidden}")
