"""The LLM that runs in the worker process."""
