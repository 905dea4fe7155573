"""English words whose sound depends on their sentence."""

from functools import cache

import regex

from duplexlm.tts.lexicon import lexicon, parts_of_speech
from duplexlm.tts.phonemes import LITERAL, literal, with_s

# The word, as a noun or adjective, and as a verb.
_BY_PART_OF_SPEECH = """
abuse ɐbjˈuːs ɐbjˈuːz | close klˈoʊs klˈoʊz | excuse ɛkskjˈuːs ɛkskjˈuːz | house hˈaʊs hˈaʊz
use jˈuːs jˈuːz | misuse mɪsjˈuːs mɪsjˈuːz | reuse ɹiːjˈuːs ɹiːjˈuːz | live lˈaɪv lˈɪv
wind wˈɪnd wˈaɪnd | tear tˈɪɹ tˈɛɹ | dove dˈʌv dˈoʊv | sow sˈaʊ sˈoʊ | bow bˈoʊ bˈaʊ
addict ˈædɪkt ɐdˈɪkt | attribute ˈætɹɪbjˌuːt ɐtɹˈɪbjuːt | combat kˈɑːmbæt kəmbˈæt
compound kˈɑːmpaʊnd kəmpˈaʊnd | compress kˈɑːmpɹɛs kəmpɹˈɛs | conduct kˈɑːndʌkt kəndˈʌkt
conflict kˈɑːnflɪkt kənflˈɪkt | console kˈɑːnsoʊl kənsˈoʊl | construct kˈɑːnstɹʌkt kənstɹˈʌkt
contest kˈɑːntɛst kəntˈɛst | contract kˈɑːntɹækt kəntɹˈækt | contrast kˈɑːntɹæst kəntɹˈæst
convert kˈɑːnvɜːt kənvˈɜːt | convict kˈɑːnvɪkt kənvˈɪkt | decrease dˈiːkɹiːs dᵻkɹˈiːs
defect dˈiːfɛkt dᵻfˈɛkt | desert dˈɛzɚt dᵻzˈɜːt | digest dˈaɪdʒɛst daɪdʒˈɛst
escort ˈɛskɔːɹt ɛskˈɔːɹt | exploit ˈɛksplɔɪt ɛksplˈɔɪt | export ˈɛkspoːɹt ɛkspˈoːɹt
extract ˈɛkstɹækt ɛkstɹˈækt | import ˈɪmpoːɹt ɪmpˈoːɹt | incline ˈɪnklaɪn ɪnklˈaɪn
increase ˈɪnkɹiːs ɪnkɹˈiːs | insert ˈɪnsɜːt ɪnsˈɜːt | insult ˈɪnsʌlt ɪnsˈʌlt
invite ˈɪnvaɪt ɪnvˈaɪt | object ˈɑːbdʒɛkt əbdʒˈɛkt | perfect pˈɜːfɪkt pɚfˈɛkt
permit pˈɜːmɪt pɚmˈɪt | present pɹˈɛzənt pɹɪzˈɛnt | produce pɹˈoʊduːs pɹədˈuːs
progress pɹˈɑːɡɹɛs pɹəɡɹˈɛs | project pɹˈɑːdʒɛkt pɹədʒˈɛkt | protest pɹˈoʊtɛst pɹətˈɛst
rebel ɹˈɛbəl ɹᵻbˈɛl | recall ɹˈiːkɔːl ɹᵻkˈɔːl | record ɹˈɛkɚd ɹᵻkˈoːɹd
refill ɹˈiːfɪl ɹiːfˈɪl | refund ɹˈiːfʌnd ɹᵻfˈʌnd | refuse ɹˈɛfjuːs ɹᵻfjˈuːz
reject ɹˈiːdʒɛkt ɹᵻdʒˈɛkt | resume ɹˈɛzəmˌeɪ ɹᵻzˈuːm | subject sˈʌbdʒɛkt səbdʒˈɛkt
survey sˈɜːveɪ sɚvˈeɪ | suspect sˈʌspɛkt səspˈɛkt | update ˈʌpdeɪt ʌpdˈeɪt
upgrade ˈʌpɡɹeɪd ʌpɡɹˈeɪd | transport tɹˈænspoːɹt tɹænspˈoːɹt
"""
# Their last syllable is reduced, except in the verb.
_IN_ATE = """advocate affiliate aggregate alternate appropriate approximate articulate associate
coordinate delegate deliberate duplicate elaborate estimate graduate moderate separate"""
# The tagger learned from little text, and leans to nouns. These neighbours overrule it.
_VERB = regex.compile(
    r"(?:\b(?:I|we|they|he|she|who|will|would|can|cannot|could|should|shall|may|might|must|please|"
    r"let's|let \w+|(?:do|does|did|will|can|could|should|would)(?: not| you| it)|"
    r"\w+'ll|(?:do|does|did|wo|ca|could|should|would)n't(?: you| it)?|"
    r"(?<!\b(?:give|send|get|buy|show|bring|offer) )you|also|never|always|"
    r"(?<!\b(?:go|goes|went|next|close|back|due|according|access|welcome|from \w+) )to)"
    r"(?: (?:also|just|still|never|always|often|usually|both|all|now|only|\w+ly))? _"
    r"|^\w+[^\Wsiu]s _ (?!is|was|are|were)\w"
    r"|_ (?:the|a|an|your|my|our|their|his|its|me|him|them|us)\b(?<!(?:the|an?) _ \w+))",
    regex.IGNORECASE,
)
_NOUN = regex.compile(
    r"\b(?:the|an?|my|your|our|their|his|its|no|any|every|another|of|for|in|with|very|too|so|"
    r"is|are|was|were|be|been|it's|that's|how) _",
    regex.IGNORECASE,
)
# A pattern in which _ is the word, its phonemes there, and its phonemes elsewhere if they are not
# left to its part of speech.
_BY_MEANING = {
    "read": (r"\b(?:have|has|had|having|\w+'ve|haven't|hasn't|hadn't|is|are|was|were|be|been|being|"
             r"(?<!\b(?:did|does|can|will|could|would|should) )"
             r"(?:he|she|(?-i:(?<=\w )[A-Z][a-z]+))|well)"
             r"(?: (?:you|I|we|they|not|never|ever|just|\w+ly))* _|\b(?:already|just|once) _"
             r"(?<!can \w+ _)|"
             r"(?<!\b(?:to|did|didn't|not|could|couldn't) (?:\w+ )?)_ .*\b"
             r"(?:yesterday|ago|last \w+|earlier)\b",
             "ɹˈɛd", "ɹˈiːd"),
    "lead": (r"_ (?:pipe|paint|poison|acid|level|exposure|pencil|weight|free|is a (?:\w+ )?metal)|"
             r"\b(?:contains?|containing|made (?:of|from)|molten|pencil|toxic) _|"
             r"\b(?:mercury|zinc|tin|copper|iron|arsenic|gold)\b", "lˈɛd", "lˈiːd"),
    "bass": (r"\b(?:fish|sea _|striped|largemouth|caught|catch|lake|grilled|trout)",
             "bˈæs", "bˈeɪs"),
    "wound": (r"_ (?:up|down|around|through|its|tight)|\b(?:I|he|she|they|we|tightly) _",
              "wˈaʊnd", "wˈuːnd"),
    "minute": (r"(?<!\b(?:one|five|ten|last|per) )_ (?:amount|detail|particle|quantit|trace)",
               "maɪnˈuːt", "mˈɪnɪt"),
    "content": (r"\b(?:am|I'm|feels?|felt|seems?|quite|perfectly|(?:he|she|we|they) \w+) _ "
                r"(?:with|to|\W)",
                "kəntˈɛnt", "kˈɑːntɛnt"),
    "used": (r"(?:\b(?:I|you|we|they|he|she|it|there|get|got|getting|I'm)|\w+'re) _ to\b|_ to be\b",
             "jˈuːst", "jˈuːzd"),
    "tear": (r"\b(?:wear and|muscle|ligament|small) _|_ in (?:the|your|my|a) (?!eye)",
             "tˈɛɹ", None),
    "bow": (r"\b(?:take|took|takes) a _|_ of (?:the|a) (?:ship|boat)", "bˈaʊ", None),
    "close": (r"_ (?:to|by|enough|together|friends?|call)\b(?<!\b(?:will|we|they) _ \w+)",
              "klˈoʊs", None),
    "live": (r"\b(?:go|goes|went|going|play\w*|perform\w*|stream\w*|broadcast|aired|watch \w+) _|"
             r"_ (?:music|show|chat|stream|band|concert|event|agent|performance)", "lˈaɪv", None),
}  # fmt: skip
_TOKEN = rf"{LITERAL}|[^\W_]+(?:['’][^\W_]+)*|[^\w\s]"
_REACH = 8  # tokens to either side


def disambiguated(readings: list[str]) -> list[str]:
    """With each homograph replaced by its phonemes."""
    found = [(n, m) for n, reading in enumerate(readings) for m in regex.finditer(_TOKEN, reading)]
    tokens, readings = [match[0].replace("’", "'") for _, match in found], readings.copy()
    for place, (n, match) in reversed(list(enumerate(found))):
        before, after = tokens[max(0, place - _REACH) : place], tokens[place + 1 :][:_REACH]
        if phonemes := _phonemes(before, match[0], after):
            start, end = match.span()
            readings[n] = readings[n][:start] + literal(phonemes) + readings[n][end:]
    return readings


def _phonemes(before: list[str], word: str, after: list[str]) -> str | None:
    lower, around = word.lower(), " ".join([*before, "_", *after])
    if lower == "a":
        return "ˈeɪ" if _is_letter(before, word, after) else None
    if word == "Polish" and not _VERB.search(around):
        return "pˈoʊlɪʃ"
    if lower in _BY_MEANING:
        pattern, there, elsewhere = _BY_MEANING[lower]
        if regex.search(pattern, around, regex.IGNORECASE):
            return there
        if elsewhere:
            return elsewhere
    if not (pair := _pairs().get(lower)):
        return None
    if _NOUN.search(around):
        return pair[0]
    *tags, tag = parts_of_speech([*before, word, *after])[: len(before) + 1]
    # In "When does the shop close?", the only verb so far still waits for its main verb.
    verbs = [earlier.lower() for earlier, its in zip(before, tags, strict=True) if its[0] in "VM"]
    is_awaited = (
        verbs[-1:] in (["do"], ["does"], ["did"], ["will"]) and before[-1].lower() != verbs[-1]
    )
    is_awaited = is_awaited and not (lower.endswith("s") and lower[:-1] in _pairs())
    return pair[bool(_VERB.search(around) or tag[0] == "V" or is_awaited)]


def _is_letter(before: list[str], word: str, after: list[str]) -> bool:
    following = after[0] if after else ""
    is_spelling = regex.fullmatch(r"and|or|is|as|for|to|[.,;:!?)]", following)
    is_spelling = is_spelling or (word == "A" and len(following) == 1 and following.isalpha())
    starts_sentence = not before or before[-1] in ".!?:\"“('"
    return bool(is_spelling) or (word == "A" and not (starts_sentence and following))


@cache
def _pairs() -> dict[str, tuple[str, str]]:
    pairs = {
        w: (noun, verb)
        for w, noun, verb in regex.findall(r"(\w+) (\S+) ([^\s|]+)", _BY_PART_OF_SPEECH)
    }
    for word in _IN_ATE.split():
        stem = regex.sub(r"(?:ˌ?eɪ|[əɪᵻ])t$", "", lexicon("en")[word])
        pairs[word] = f"{stem}ət", f"{stem}ˌeɪt"
    plurals = {f"{w}s": (with_s(noun), with_s(verb)) for w, (noun, verb) in pairs.items()}
    return pairs | {w: pair for w, pair in plurals.items() if w not in ("houses", "closes")}
