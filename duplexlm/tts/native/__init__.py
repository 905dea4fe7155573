"""The model's own voice: words to a plan, and the plan to Mimi codes, one tick at a time."""
