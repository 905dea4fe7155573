from typing import Final

MODEL = "mini"
PATIENCE = 0.5
VOICE = "auto"
PIPER_VOICES = {
    "de": "piper:de_DE-thorsten-medium",
    "es": "piper:es_ES-davefx-medium",
    "fr": "piper:fr_FR-siwis-medium",
}
PRECISION: Final = "fast"
ASR = "openai/whisper-base"
ENGLISH_ASR = "openai/whisper-base.en"
LLM = "HuggingFaceTB/SmolLM2-360M-Instruct"
MULTILINGUAL_LLM = "ibm-granite/granite-4.0-350m"
SENTENCE_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
ALIGNER = "facebook/wav2vec2-base-960h"
SLOTS = 8
IDLE_S = 30.0
CLIENT_WAIT_S = 20.0
SUITES = ("turns", "delegation", "corrections", "waits", "voice")
CONDUCT_SUITES = ("groups", "asides", "orders", "speaking-up", "long")
NAME_LETTERS, SPEAK_UP_LETTERS = 40, 2000
LINES = ("clean", "phone", "light-noise", "heavy-noise", "echo", "dropouts")
