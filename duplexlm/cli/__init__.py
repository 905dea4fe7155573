"""The `duplexlm` command: thin drivers around the tick."""
