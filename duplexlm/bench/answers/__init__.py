"""The spoken prompts, and the suites that score what a checkpoint does with a turn."""
