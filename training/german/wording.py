"""What `mini-de` learns to say and to listen for, under the English names. Model-written."""

from duplexlm._language import read_words, shipped_words

_OWN = read_words(shipped_words("de"))
OPENERS, BACKCHANNELS = _OWN.openers, _OWN.backchannels
LEAD_INS, FILLERS = _OWN.lead_ins, _OWN.fillers
ACKNOWLEDGEMENTS, HOLDS, TRAILING_WORDS = _OWN.acknowledgements, _OWN.holds, _OWN.trailing_words
SMALL_TALK = {kind: (each["user"], each["agent"]) for kind, each in _OWN.small_talk.items()}
NOT_HEARD, SHORT_ANSWERS = _OWN.fixed["not_heard"], _OWN.answers


ANYTHING_ELSE = "Kann ich sonst noch helfen?"
AGREEMENTS = [
    "ja", "ja ja", "jo", "genau", "okay", "ok", "gut", "alles klar", "klar", "stimmt", "richtig",
]  # fmt: skip
CONFIRMATIONS = [
    "ja bitte", "ja danke", "ja gerne", "ja mach das", "das stimmt danke", "klingt gut", "nein",
    "nee", "lieber nicht", "bitte stornieren", "nein mach das nicht",
]  # fmt: skip
CORRECTIONS = [
    "nein {}", "nein {}", "nein nein {}", "nein warte {}", "moment {}", "sorry {}", "doch {}",
    "ich meinte {}", "ich meine {}", "nein ich meinte {}", "lieber {}", "doch lieber {}",
    "entschuldigung {}", "nicht das sondern {}", "ich habe {} gesagt", "mach {} daraus",
]  # fmt: skip
NUMBERS = ["0", "0", "0", "eins", "zwei", "drei", "vier", "fünf", "sechs", "sieben", "acht", "neun"]
VALUES = [
    "montag", "dienstag", "mittwoch", "donnerstag", "freitag", "samstag", "sonntag", "morgen",
    "heute abend", "märz", "juli", *NUMBERS[3:],
]  # fmt: skip
SUMS = [
    "was ist {} plus {}", "wie viel ist {} mal {}", "{} minus {}", "{} geteilt durch {}",
    "was ergibt {} und {}", "rechne {} mal {}", "was sind {} prozent von {}",
]  # fmt: skip
PREAMBLES = [
    "hallo", "hi", "hey", "guten tag", "guten morgen", "danke", "vielen dank", "okay", "warte",
    "stopp", "moment", "entschuldigung", "nein", "also", "ähm", "ja", "sag mal", "gut", "halt",
    "hallo wie geht's",
]  # fmt: skip
OPENINGS = ["", "", "", "", "okay", "oh", "ja", "gut", "also", "ähm"]
HELLOS = ["hallo", "hi", "hey"]
AFTERTHOUGHTS = ["danke", "vielen dank", "bitte", "noch mal"]
HESITATIONS = ["", "", "", "ähm", "oh"]
AFTER_HOLDS = [*[""] * 8, "bitte", "noch", "ja"]
