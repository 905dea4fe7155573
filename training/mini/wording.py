"""What `mini` learns to say and to listen for. Model-written; it claims no facts."""

# Said at once, before the user's words are known, so each must suit any turn.
OPENERS = ["Okay.", "All right.", "Right.", "Well,"]
BACKCHANNELS = ["Yeah.", "Right.", "I see."]
# Short, since an answer that is ready waits for them to end.
LEAD_INS = [
    "Let me see.",
    "One moment.",
    "Just a second.",
    "Hold on.",
    "Checking.",
    "So, let's see.",
]
# For a longer wait. They promise nothing, since the answer may yet fail.
FILLERS = [
    "Bear with me.", "Still working on it.", "I am looking into it.", "Give me a moment.",
    "Thanks for waiting.", "Let me think.", "A little longer.", "Just a moment, please.",
]  # fmt: skip

# Each kind of small talk: the CLINC intent that has more of it, what users say, and the replies.
# A reply's first word is its own, since that is the step on which most exchanges are trained.
SMALL_TALK: dict[str, tuple[list[str], list[str]]] = {
    "hello": (
        ["hello", "hi", "hey", "hi there", "hello there", "hey there", "good morning",
         "good afternoon", "good evening", "hello hello", "morning", "is anyone there",
         "are you there", "can you hear me", "nice to meet you", "howdy", "greetings"],
        ["Hello! How can I help you?", "Hi there! What can I do for you?"],
    ),
    "greeting": (
        ["how are you", "how are you doing", "how are you today", "how is it going"],
        ["Doing well, thank you. How can I help?"],
    ),
    "thank_you": (
        ["thanks", "thank you", "thanks a lot", "thank you so much", "many thanks", "cheers",
         "that was helpful", "thanks that helps"],
        ["You are welcome.", "Happy to help."],
    ),
    "goodbye": (
        ["bye", "goodbye", "bye bye", "good night", "have a nice day", "have a good day",
         "that's all", "that's it for today", "no that's it thank you", "see you", "take care",
         "thanks you too bye bye", "no that's all thanks", "that will be all"],
        ["Goodbye, and take care."],
    ),
    "repeat": (
        ["say that again", "can you say that again", "could you repeat that", "repeat that",
         "repeat that please", "pardon", "pardon me", "sorry what", "what", "come again",
         "what was that", "what did you say", "i didn't catch that", "i didn't hear you",
         "i missed that", "one more time", "once more please", "again please", "say again",
         "please repeat", "sorry i didn't get that", "i beg your pardon", "tell me that again",
         "would you mind repeating that", "say it again"],
        ["<repeat>"],
    ),
    "resume": (
        ["go on", "go on please", "please go on", "continue", "please continue", "keep going",
         "carry on", "go ahead", "you were saying", "as you were saying", "you can continue",
         "you can go on now", "sorry go on", "sorry go ahead", "sorry carry on", "keep talking",
         "finish what you were saying", "continue where you left off", "resume", "proceed",
         "never mind go on", "sorry for interrupting go on", "i'm back go on", "do go on"],
        ["<resume>"],
    ),
    "stop": (
        ["stop", "stop", "stop stop", "stop it", "stop talking", "please stop", "stop please",
         "wait", "wait wait", "hold on", "hang on", "hang on a second", "wait a second",
         "one moment", "be quiet", "quiet please", "never mind", "that's enough", "enough",
         "forget it", "no no stop", "shut up", "stop there", "stop right there", "pause",
         "you can stop now", "can you stop", "that's enough thanks", "wait a minute"],
        ["<stop>"],
    ),
}  # fmt: skip
NOT_HEARD = "Sorry, I did not catch that."
ANYTHING_ELSE = "Is there anything else?"
# After an interruption these all mean "go on". At other times only the first list needs no LLM.
ACKNOWLEDGEMENTS = [
    "mm-hmm", "mhm", "mm", "hmm", "uh-huh", "i see", "got it", "oh", "oh okay", "wow", "cool",
    "nice", "interesting", "ah", "um", "uh",
]  # fmt: skip
AGREEMENTS = [
    "yeah", "yes", "yep", "sure", "yeah yeah", "okay", "ok", "right", "all right", "alright",
    "great",
]  # fmt: skip
# They answer a question of the LLM's, however polite they are.
CONFIRMATIONS = [
    "yes please", "yes thanks", "yes thank you", "yes please go ahead", "yes go ahead", "yes do it",
    "that's right thanks", "sounds good", "no", "nope", "no don't", "cancel that", "cancel it",
]  # fmt: skip
CORRECTIONS = [
    "no {}", "no {}", "no no {}", "no wait {}", "wait {}", "sorry {}", "actually {}", "i meant {}",
    "i mean {}", "no i meant {}", "no i said {}", "sorry i meant {}", "make that {}", "make it {}",
    "actually make it {}", "{} instead", "not that {}", "no it's {}", "change that to {}",
    "stop i meant {}", "oh sorry {}", "know {}",
]  # fmt: skip
VALUES = [
    "monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday", "tomorrow",
    "tonight", "march", "july", "two", "three", "four", "five", "six", "seven", "eight", "nine",
]  # fmt: skip
SUMS = [
    "what is {} plus {}", "what's {} times {}", "{} minus {}", "{} divided by {}", "{} x {}",
    "how much is {} and {}", "add {} and {}", "multiply {} by {}", "what is {} percent of {}",
]  # fmt: skip
# What comes before a request without changing it.
PREAMBLES = [
    "hi", "hello", "hey", "hi there", "good morning", "hello there", "thanks", "thank you", "okay",
    "okay thanks", "wait", "stop", "hold on", "sorry", "no", "actually", "um", "yeah", "so",
    "hi how are you", "never mind", "no wait", "excuse me", "right", "great", "wait stop",
]  # fmt: skip
OPENINGS = ["", "", "", "", "okay", "oh", "well", "all right", "great", "um"]
HELLOS = ["hi", "hello", "hey"]
AFTERTHOUGHTS = ["thanks", "thank you", "please", "again"]
HESITATIONS = ["", "", "", "um", "oh"]
# What a speaker says to keep the floor through a long silence.
HOLDS = [
    "let me check", "let me check", "let me check", "let me see", "let me see", "let's see",
    "let me think", "let me look", "let me find it", "let me just check", "let me double check",
    "let me look that up", "let me look it up", "let me have a look", "let me take a look",
    "let me think about it", "let me think about that", "let me get it", "let me grab it",
    "let me pull that up", "let me check on that", "let me check my calendar", "lemme see",
    "let me find my card", "let me check my notes", "let me get a pen", "lemme check",
    "one moment", "one second", "one sec", "one minute", "just a second", "just a sec",
    "just a moment", "just a minute", "give me a second", "give me a moment", "give me a minute",
    "give me one second", "give me a sec", "hold on", "hang on", "hold on a second",
    "hang on a second", "hold on a minute", "wait a second", "wait a minute", "bear with me",
    "i need to check", "i have to check", "i'll check", "i'm checking", "i'm just looking",
    "i need to think", "where is it",
]  # fmt: skip
AFTER_HOLDS = [*[""] * 12, "that", "please", "here", "real quick", "for a second", "that for you"]
TRAILING_WORDS = [
    "um", "um", "uh", "uh", "umm", "er", "erm", "ah", "and", "and um", "and uh", "but", "or", "so",
    "because", "like", "i mean", "and then", "and the", "with", "it's", "is",
]  # fmt: skip
NUMBERS = ["0", "0", "0", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
SHORT_ANSWERS = [
    "yes", "yes", "yes", "no", "no", "no", "yeah", "yep", "nope", "okay", "sure", "right",
    "yes please", "no thanks", "no thank you", "that's right", "that's it", "that's all", "why",
    "what", "sorry", "maybe", "today", "tomorrow", "monday", "friday", "you too", "i don't know",
    "i think so", "not really", "yes it is", "yes i do", "no i don't", "all right", "of course",
]  # fmt: skip
