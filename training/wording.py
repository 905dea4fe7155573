"""What `mini` learns to say by itself. Model-written; it claims no facts about the world."""

# Said at once, before the user's words are known, so each must suit any turn.
OPENERS = ["Okay.", "All right.", "Right.", "Well,"]
BACKCHANNELS = ["Yeah.", "Right.", "I see."]
LEAD_INS = [
    "Let me think about that.",
    "Let me see what I can tell you.",
    "Give me a moment to think.",
    "Let me look into that.",
    "Just a moment, please.",
]
