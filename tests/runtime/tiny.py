from duplexlm.model.config import ModelConfig, TransformerConfig

TINY_MOSHI = ModelConfig(
    temporal=TransformerConfig(dim=32, layers=2, heads=2, hidden=64, context=5),
    depth=TransformerConfig(dim=32, layers=1, heads=2, hidden=32, context=8, rotary=False),
    text_card=50,
    duplex_heads=False,
)
