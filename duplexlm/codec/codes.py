"""What Mimi's codes are, for those who need no PyTorch."""

MIMI = "kyutai/mimi", "model.safetensors"
CODEBOOKS = 8
CARDINALITY = 2048
SILENCE = (1316, 1211, 1697, 546, 1736, 1572, 825, 1648)  # What zeros most often encode to.
