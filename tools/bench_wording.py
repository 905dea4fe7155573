"""Model-written wording for the bench, where the pack has too little. `mini` never trains on it."""

SMALL_TALK = {
    "greeting": [
        "Hello, good to hear from you.", "Good afternoon to you.", "Hey, how's your day going?",
        "Oh, hi again.", "Good morning, how are you keeping?", "Hello, anybody home?",
        "Hi, pleased to meet you.", "Hey there, what's new?",
    ],
    "thanks": [
        "Brilliant, thanks ever so much.", "That's really kind of you, thanks.",
        "Lovely, thank you.", "You've been a great help.",
    ],
    "goodbye": ["I'll let you go now, bye.", "Catch you later.", "Have a lovely evening, goodbye."],
    "say that again": [
        "Sorry, could you say that once more?", "I didn't quite hear that.", "What was that again?",
        "Repeat the last bit, please.", "Sorry, I missed what you said.", "You said what?",
        "Could I hear that again?", "Run that by me again.", "Sorry, say that one more time?",
    ],
    "stop": [
        "Okay, you can stop there.", "Please stop talking now.", "Stop, I've heard enough.",
        "That's enough for now.", "Could you stop, please?", "Be quiet for a moment.",
        "Stop for a second.", "Hold it right there.", "Just stop.", "Enough, stop talking.",
    ],
    "go on": [
        "Right, carry on then.", "Go on with the story.", "You can keep going.",
        "Please carry on.", "Continue, please.", "Yes, go on.", "Keep going, please.",
        "Go on, I'm listening.", "Carry on from there.", "Now continue.",
    ],
}  # fmt: skip

# The pack's small talk that training needs, or has in another spelling.
TOO_COMMON = [
    "well hello", "how is it going", "hi! are you doing okay", "Nope, that's it. Thanks.",
    "Thank you! I don't need anything else", "No thanks, you've been very helpful.", "Okay, bye.",
    "No,thanks, bye", "i missed that, say it again", "Nothing. I appreciate it!",
    "No that's all. Thank you.", "No thanks a lot for the help",
]  # fmt: skip

# A request, and two values for it. Each value is corrected to the other.
BOOKINGS = [
    ("Book me a table for {}.", "Monday", "Tuesday"),
    ("I need a train ticket to {}.", "Boston", "Chicago"),
    ("Please order me a large {}.", "pizza", "salad"),
    ("Reserve a room for {} nights.", "three", "five"),
    ("I'd like a haircut on {}.", "Friday", "Saturday"),
    ("Get me a taxi to the {}.", "airport", "hospital"),
    ("Send a dozen {} roses to my mother.", "yellow", "white"),
    ("Book my holiday for {}.", "August", "September"),
    ("I want {} tickets for the concert.", "six", "seven"),
    ("Put me on the next flight to {}.", "Paris", "London"),
    ("Bring a cup of {} to my room.", "coffee", "cocoa"),
    ("Schedule the delivery for the {}.", "morning", "evening"),
]
CORRECTIONS = [
    "No, {new}.", "Sorry, I should have said {new}.", "Oh wait, {new} would be better.",
    "Actually, let's do {new}.", "My mistake, {new}.", "No, not {old}, {new}.",
    "Hang on, can you make it {new}?",
]  # fmt: skip
