"""Play scenes to a system, and score the audio that comes back."""
