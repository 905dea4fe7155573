"""What `mini-de` learns to say and to listen for, under the English names. Model-written."""

OPENERS = ["Okay.", "Gut.", "Also,", "Alles klar."]
BACKCHANNELS = ["Ja.", "Verstehe.", "Aha."]
LEAD_INS = ["Mal sehen.", "Einen Moment.", "Sekunde bitte.", "Ich schaue nach.", "Kurz überlegen."]
FILLERS = [
    "Bitte noch etwas Geduld.", "Ich suche noch.", "Gleich habe ich es.", "Danke fürs Warten.",
    "Noch einen Augenblick.", "Das dauert ein wenig.",
]  # fmt: skip

SMALL_TALK: dict[str, tuple[list[str], list[str]]] = {
    "hello": (
        ["hallo", "hi", "hey", "guten tag", "guten morgen", "guten abend", "moin", "servus",
         "grüß gott", "grüß dich", "hallo hallo", "ist da jemand", "bist du da", "hörst du mich",
         "können sie mich hören", "schön dich kennenzulernen"],
        ["Hallo! Wie kann ich helfen?", "Guten Tag! Was kann ich für Sie tun?"],
    ),
    "greeting": (
        ["wie geht es dir", "wie geht's", "wie geht es ihnen", "wie geht's dir",
         "alles gut bei dir"],
        ["Mir geht es gut, danke. Wie kann ich helfen?"],
    ),
    "thank_you": (
        ["danke", "danke schön", "dankeschön", "vielen dank", "danke sehr", "besten dank",
         "danke dir", "das war hilfreich", "danke das hilft mir"],
        ["Gern geschehen.", "Sehr gerne."],
    ),
    "goodbye": (
        ["tschüss", "tschüs", "auf wiedersehen", "auf wiederhören", "bis bald", "ciao",
         "gute nacht", "schönen tag noch", "das war alles", "das war's", "nein danke das war's",
         "mach's gut"],
        ["Auf Wiederhören, und alles Gute."],
    ),
    "repeat": (
        ["wie bitte", "noch einmal bitte", "nochmal", "noch mal", "sag das noch mal", "was",
         "was war das", "was hast du gesagt", "bitte wiederholen", "wiederhole das bitte",
         "können sie das wiederholen", "das habe ich nicht verstanden"],
        ["<repeat>"],
    ),
    "resume": (
        ["weiter", "weiter bitte", "mach weiter", "sprich weiter", "erzähl weiter", "fahr fort",
         "fahren sie fort", "machen sie weiter", "entschuldigung mach weiter", "red weiter"],
        ["<resume>"],
    ),
    "stop": (
        ["stopp", "stop", "stopp stopp", "halt", "hör auf", "hören sie auf", "warte", "warte mal",
         "moment", "moment mal", "sei still", "ruhe", "das reicht", "genug", "vergiss es",
         "schon gut", "bitte aufhören", "pause", "schluss"],
        ["<stop>"],
    ),
}  # fmt: skip
NOT_HEARD = "Entschuldigung, das habe ich nicht verstanden."
ANYTHING_ELSE = "Kann ich sonst noch helfen?"
ACKNOWLEDGEMENTS = [
    "mhm", "hm", "hmm", "mm", "aha", "ah", "ach so", "verstehe", "oh", "ach ja", "cool", "schön",
    "interessant", "äh", "ähm",
]  # fmt: skip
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
HOLDS = [
    "ich schaue mal nach", "ich schau mal kurz", "lass mich nachsehen", "lass mich überlegen",
    "lassen sie mich nachschauen", "mal sehen", "mal schauen", "einen moment", "moment mal",
    "einen augenblick", "eine sekunde", "kleinen moment", "warte kurz", "warten sie kurz",
    "ich muss kurz nachdenken", "ich muss nachsehen", "ich hole einen stift", "ich suche es gerade",
]  # fmt: skip
AFTER_HOLDS = [*[""] * 8, "bitte", "noch", "ja"]
TRAILING_WORDS = [
    "äh", "äh", "ähm", "ähm", "öh", "und", "und ähm", "aber", "oder", "also", "weil", "dass", "mit",
    "und dann", "der", "die", "den", "für", "nach", "im", "am", "ein", "eine", "von",
]  # fmt: skip
SHORT_ANSWERS = [
    "ja", "ja", "ja", "nein", "nein", "nee", "doch", "okay", "gerne", "genau", "ja bitte", "warum",
    "nein danke", "das stimmt", "vielleicht", "heute", "morgen", "montag", "freitag", "natürlich",
    "keine ahnung", "ich glaube schon", "eher nicht", "in ordnung",
]  # fmt: skip
