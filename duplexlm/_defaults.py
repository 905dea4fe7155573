from typing import Final

MODEL = "mini"
PATIENCE = 0.5
VOICE = "auto"
PRECISION: Final = "fast"
ASR = "openai/whisper-base"
LLM = "HuggingFaceTB/SmolLM2-360M-Instruct"
SUITES = ("turns", "delegation", "corrections", "waits", "voice")
LINES = ("clean", "phone", "light-noise", "heavy-noise", "echo", "dropouts")
