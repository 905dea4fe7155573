"""What `mini` learns to say and to listen for. Model-written; it claims no facts."""

from duplexlm._language import read_words, shipped_words

_OWN = read_words(shipped_words("en"))
OPENERS, BACKCHANNELS = _OWN.openers, _OWN.backchannels
LEAD_INS, FILLERS = _OWN.lead_ins, _OWN.fillers
ACKNOWLEDGEMENTS, HOLDS, TRAILING_WORDS = _OWN.acknowledgements, _OWN.holds, _OWN.trailing_words
SMALL_TALK = {kind: (each["user"], each["agent"]) for kind, each in _OWN.small_talk.items()}
NOT_HEARD = _OWN.fixed["not_heard"]


ANYTHING_ELSE = "Is there anything else?"
# After an interruption these mean "go on". At other times they go to the LLM.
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
AFTER_HOLDS = [*[""] * 12, "that", "please", "here", "real quick", "for a second", "that for you"]
NUMBERS = ["0", "0", "0", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
SHORT_ANSWERS = [
    "yes", "yes", "yes", "no", "no", "no", "yeah", "yep", "nope", "okay", "sure", "right",
    "yes please", "no thanks", "no thank you", "that's right", "that's it", "that's all", "why",
    "what", "sorry", "maybe", "today", "tomorrow", "monday", "friday", "you too", "i don't know",
    "i think so", "not really", "yes it is", "yes i do", "no i don't", "all right", "of course",
]  # fmt: skip
# Lead-ins, by what the turn asks for. They promise nothing, and differ from those that suit any.
FITTED_LEAD_INS = {
    "sum": ["Working that out.", "Let me work it out.", "Doing the math."],
    "fact": ["Good question.", "Let me recall.", "Hmm, let's think."],
    "status": ["Let me check.", "Having a look.", "I will look."],
    "advice": ["Let me think it over.", "Thinking about that.", "Something to think about."],
    "action": ["Okay, one moment.", "Just one second.", "Right, hold on."],
    "statement": ["I see.", "Understood.", "Ah, okay."],
}
