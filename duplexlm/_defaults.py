MODEL = "mini"
VOICE = "piper"
ASR = "openai/whisper-base"
LLM = "HuggingFaceTB/SmolLM2-360M-Instruct"
