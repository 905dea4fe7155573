from duplexlm.bench.voices.suite import tabulate_voices  # noqa: F401
