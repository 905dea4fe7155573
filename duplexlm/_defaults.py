MODEL = "mini"
PATIENCE = 0.5
VOICE = "piper"
ASR = "openai/whisper-base"
LLM = "HuggingFaceTB/SmolLM2-360M-Instruct"
SUITES = ("turns", "delegation", "corrections", "waits")
LINES = ("clean", "phone", "light-noise", "heavy-noise", "echo", "dropouts")
