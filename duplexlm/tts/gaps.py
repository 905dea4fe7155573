from duplexlm.tts.speech import COMMA, FULL_STOP, GAPS, NO_PAUSE, gap_after  # noqa: F401
