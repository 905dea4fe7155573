"""Written English to spoken English: numbers, dates, money, units and abbreviations."""

import re
from collections.abc import Callable
from itertools import accumulate

from num2words import num2words

_NUMBER = r"\d{1,3}(?:,\d{3})+(?:\.\d+)?|\d+(?:\.\d+)?|\.\d+"
_MONTHS = ["January", "February", "March", "April", "May", "June", "July", "August", "September",
           "October", "November", "December"]  # fmt: skip
_MONTH = "|".join([*_MONTHS, "Sept", *(month[:3] for month in _MONTHS)])
_CURRENCIES = {"$": ("dollar", "cent"), "£": ("pound", "penny"), "€": ("euro", "cent"),
               "¥": ("yen", ""), "₹": ("rupee", ""), "USD": ("dollar", "cent"),
               "GBP": ("pound", "penny"), "EUR": ("euro", "cent")}  # fmt: skip
_SCALES = {"k": "thousand", "K": "thousand", "m": "million", "M": "million", "B": "billion",
           "bn": "billion", "T": "trillion"}  # fmt: skip
# An asterisk marks the word that takes the plural.
_UNITS = {
    "%": "percent", "°C": "degree* Celsius", "°F": "degree* Fahrenheit", "°": "degree*",
    "km/h": "kilometer* per hour", "kph": "kilometer* per hour", "mph": "mile* per hour",
    "m/s": "meter* per second", "km/s": "kilometer* per second", "km²": "square kilometer*",
    "m²": "square meter*", "sq ft": "square foot*", "km": "kilometer*", "cm": "centimeter*",
    "mm": "millimeter*", "nm": "nanometer*", "m": "meter*", "mi": "mile*", "ft": "foot*",
    "yd": "yard*", "kg": "kilogram*", "mg": "milligram*", "g": "gram*", "lbs": "pound*",
    "lb": "pound*", "oz": "ounce*", "ml": "milliliter*", "mL": "milliliter*", "L": "liter*",
    "tsp": "teaspoon*", "tbsp": "tablespoon*", "kcal": "kilocalorie*", "kWh": "kilowatt hour*",
    "kW": "kilowatt*", "MW": "megawatt*", "W": "watt*", "V": "volt*", "Hz": "hertz",
    "kHz": "kilohertz", "MHz": "megahertz", "GHz": "gigahertz", "kB": "kilobyte*",
    "KB": "kilobyte*", "MB": "megabyte*", "GB": "gigabyte*", "TB": "terabyte*",
    "Mbps": "megabit* per second", "ms": "millisecond*", "sec": "second*", "min": "minute*",
    "mins": "minute*", "h": "hour*", "hr": "hour*", "hrs": "hour*", "¢": "cent*", "€": "euro*",
    "USD": "dollar*", "EUR": "euro*", "GBP": "pound*",
}  # fmt: skip
_UNIT = "|".join(map(re.escape, sorted(_UNITS, key=len, reverse=True)))
_PLURALS = {"foot": "feet", "penny": "pence", "yen": "yen", "half": "halves"}
_ABBREVIATIONS = {
    "Mr": "mister", "Mrs": "missus", "Ms": "miz", "Prof": "professor", "Jr": "junior",
    "Sr": "senior", "Mt": "mount", "Ave": "avenue", "Rd": "road", "Blvd": "boulevard",
    "Sgt": "sergeant", "Capt": "captain", "Lt": "lieutenant", "Inc": "incorporated",
    "Ltd": "limited", "Corp": "corporation", "Dept": "department", "vs": "versus",
    "etc": "et cetera", "approx": "approximately", "e.g": "for example", "i.e": "that is",
    "Ph.D": "P H D", "PhD": "P H D", "OK": "okay", "Tue": "Tuesday", "Tues": "Tuesday",
    "Thu": "Thursday", "Thurs": "Thursday", "Fri": "Friday",
}  # fmt: skip
_SYMBOLS = {"+": "plus", "=": "equals", "×": "times", "÷": "divided by", "&": "and", "@": "at",
            "≈": "is about", "<": "less than", ">": "greater than", "²": "squared", "³": "cubed",
            "½": "one half", "¼": "one quarter", "¾": "three quarters", "π": "pi", "%": "percent",
            "°": "degrees", "±": "plus or minus", "√": "the square root of"}  # fmt: skip
_ROMAN = ["II", "III", "IV", "V", "VI", "VII", "VIII", "IX", "X", "XI", "XII", "XIII", "XIV", "XV",
          "XVI"]  # fmt: skip
_COUNTED = "War|Part|Chapter|Act|Volume|Bowl|Type|Phase|Episode|Book|Level|Class|Stage"
_LONGEST_CARDINAL = 15


def _words(number: int, to: str = "cardinal") -> str:
    return re.sub("[-,]", " ", num2words(number, to=to))


def _digits(text: str) -> str:
    return " ".join(_words(int(digit)) for digit in re.findall(r"\d", text))


def _number(text: str) -> str:
    whole, _, decimals = text.replace(",", "").partition(".")
    is_code = len(whole) > _LONGEST_CARDINAL or re.match(r"0\d", whole)
    spoken = _digits(whole) if is_code or not whole else _words(int(whole))
    return f"{spoken} point {_digits(decimals)}" if decimals else spoken


def _plural(noun: str, count: str) -> str:
    return noun if count.lstrip("0") == "1" else _PLURALS.get(noun, f"{noun}s")


def _year(text: str) -> str:
    return _words(int(text), "year")


def _date(month: str, day: str | None, year: str | None, day_first: bool = False) -> str:
    name = _MONTHS[int(month) - 1] if month.isdigit() else month
    name = next(full for full in _MONTHS if full.startswith(name))
    ordinal = _words(int(day), "ordinal") if day else ""
    return " ".join([f"{ordinal} of {name}" if day_first else f"{name} {ordinal}",
                     _year(year) if year else ""])  # fmt: skip


def _slashed_date(first: str, second: str, year: str) -> str:
    """Month first, unless it cannot be."""
    return _date(first, second, year) if int(first) <= 12 else _date(second, first, year, True)


def _money(sign: str, amount: str, scale: str | None) -> str:
    unit, subunit = _CURRENCIES[sign.strip()]
    whole, _, cents = amount.partition(".")
    if scale:
        return f"{_number(amount)} {_SCALES.get(scale, scale)} {_plural(unit, '')}"
    if len(cents) != 2 or not subunit:
        return f"{_number(amount)} {_plural(unit, amount)}"
    parts = [f"{_number(whole)} {_plural(unit, whole)}"] if whole.strip("0") else []
    parts += [f"{_words(int(cents))} {_plural(subunit, cents)}"] if int(cents) else []
    return " and ".join(parts) or f"zero {_plural(unit, '')}"


def _time(hour: str, minute: str | None, half: str | None) -> str:
    minutes = int(minute or 0)
    on_the_hour = "" if half else "hundred" if not 1 <= int(hour) <= 12 else "o'clock"
    rest = f"{'oh ' * (minutes < 10)}{_words(minutes)}" if minutes else on_the_hour
    return f"{_words(int(hour))} {rest} {f'{half.upper()}M' if half else ''}"


def _measure(amount: str, joint: str, unit: str) -> str:
    count = "1" if joint == "-" else amount  # "a 5-km run"
    name = re.sub(r"(\w+)\*", lambda noun: _plural(noun[1], count), _UNITS[unit])
    return f"{_number(amount)} {name}"


def _fraction(top: str, bottom: str) -> str:
    if not int(top) < int(bottom) <= 16:
        return f"{_number(top)} {'over ' * ((top, bottom) != ('24', '7'))}{_number(bottom)}"
    part = {2: "half", 4: "quarter"}.get(int(bottom)) or _words(int(bottom), "ordinal")
    return f"{_number(top)} {_plural(part, top)}"


def _decade(digits: str) -> str:
    return re.sub("y$", "ie", _year(digits) if len(digits) == 4 else _number(digits)) + "s"


def _numeral(before: str, numeral: str) -> str:
    value = _ROMAN.index(numeral) + 2
    if re.fullmatch(_COUNTED, before):
        return f"{before} {_words(value)}"
    return f"{before} {numeral if len(numeral) == 1 else 'the ' + _words(value, 'ordinal')}"


_DAY = r"(3[01]|[12]\d|0?[1-9])(?:st|nd|rd|th)?\b"
_HALF = r" ?([AaPp])\.?[Mm]\b"
_YEAR = r"1[1-9]\d\d|20\d\d"
# In order: an earlier rule claims its stretch of the text. Each function takes the rule's groups.
_RULES: list[tuple[str, Callable[..., str]]] = [
    (r"\b(\d{4})-(0[1-9]|1[0-2])-([0-3]\d)\b", lambda y, m, d: _date(m, d, y)),
    (r"\b(0?[1-9]|1[0-2])/([0-3]?\d)/(\d{4})\b", _slashed_date),
    (r"\b([1-3]\d)/(0?[1-9]|1[0-2])/(\d{4})\b", _slashed_date),
    (r"\b(\d+(?:\.\d+){2,})", lambda dotted: " point ".join(map(_number, dotted.split(".")))),
    (r"(?<![\w$])((?:\+\d{1,3}[ -])?(?:\(?\d{3}\)?[ -]|1-\d{3}-)?\d{3}-\d{4})\b(?<!000)",
     lambda number: ", ".join(map(_digits, re.findall(r"\d+", number)))),
    (rf"\b({_MONTH})\.? {_DAY}(?![:.]\d)(?:,? (\d{{4}})\b)?", _date),
    (rf"\b{_DAY} (?:of )?({_MONTH})\b(?:\.?,? (\d{{4}})\b)?", lambda d, m, y: _date(m, d, y, True)),
    (rf"\b({_MONTH})\.? (\d{{4}})\b", lambda month, year: _date(month, None, year)),
    (rf"([$£€¥₹]|\b(?:USD|GBP|EUR) ?)({_NUMBER})(?: ?((?:thousand|[mb]illion|trillion)"
     rf"|(?<! )(?:{'|'.join(_SCALES)}))\b)?", _money),
    (rf"\b([01]?\d|2[0-4]):([0-5]\d)(?::00)?(?:{_HALF}|\b)", _time),
    (rf"\b(1[0-2]|[1-9])(?:\.([0-5]\d))?{_HALF}", _time),
    (r"\b(\d{1,15})(?:st|nd|rd|th)\b", lambda number: _words(int(number), "ordinal")),
    (r"\b(\d{3}0|[1-9]0)'?s\b", _decade),
    (rf"(?<![A-Za-z\d])({_NUMBER})([ -]?)({_UNIT})(?![\w'])", _measure),
    (r"(?<=\d) (?=[1-9]/\d\b)", lambda: "and"),
    (r"\b(\d{1,6})/(\d{1,6})\b", _fraction),
    (r"(?<![\w)])[-−](?=[$£€]?\.?\d)|(?<=\d )[-−](?= \d)", lambda: "minus"),
    (r"(?<=[\d%])(?:[-–]| – )(?=[$£€]?\d)|(?<=[Mm])[-–](?=\d+(?::\d\d)? ?[AaPp])", lambda: "to"),
    (r"(?<=\d) ?x ?(?=\d)|(?<=\d)x\b", lambda: "times"),
    (r"(?<=\d )/(?= \d)", lambda: "divided by"),
    (r"(?<=\d)/(?=[a-z])", lambda: "per"),
    (r"(?<=\d):(?=\d)", lambda: "to"),
    (r"\^(?=\d)", lambda: "to the power of"),
    (r"~(?=[$£€]?\d)", lambda: "about"),
    (r"#(?=\d)|\bNo\. ?(?=\d)", lambda: "number"),
    (rf"(?<![\d,.])({_YEAR})(?![\d]|[,.]\d)", _year),
    (r"(?<![\d,.])(\d{5,})(?<!00)(?![\d]|[,.]\d)", _digits),  # A postcode or an account.
    (rf"({_NUMBER})", _number),
    (r"\b(St|Dr)\b\.?(?= [A-Z])", lambda title: {"St": "saint", "Dr": "doctor"}[title]),
    (r"\b(St|Dr)\b(?:\.(?=.))?", lambda road: {"St": "street", "Dr": "drive"}[road]),
    (rf"\b({'|'.join(map(re.escape, _ABBREVIATIONS))})\b(?:\.(?=.))?", _ABBREVIATIONS.__getitem__),
    (r"\bWar I\b", lambda: "War one"),
    (rf"\b([A-Z][a-z]+) ({'|'.join(_ROMAN)})\b", _numeral),
    (r"(?<![\w.])((?:[A-Z]\.)+[A-Z])\b(?:\.(?=.))?", lambda letters: letters.replace(".", "")),
    (r"(?<=\w)\.(?=(?:com|org|net|edu|gov|io|ai|co|uk)\b)", lambda: "dot"),
    (rf"([{''.join(_SYMBOLS)}])", _SYMBOLS.__getitem__),
]  # fmt: skip


def spoken(words: list[str]) -> list[str]:
    """What to say for each written word. A reading of several words belongs to the first ones."""
    text = " ".join(words)
    pieces = list(text)  # what to say for each letter
    claimed = [False] * len(text)
    for pattern, read in _RULES:
        for match in re.finditer(pattern, text, re.ASCII):
            start, end = match.span()
            if not any(claimed[start:end]):
                claimed[start:end] = [True] * (end - start)
                pieces[start:end] = _spread(read(*match.groups()), match[0])
    ends = list(accumulate(len(word) + 1 for word in words))
    said = ("".join(pieces[a:b]) for a, b in zip([0, *ends], ends, strict=False))
    return [re.sub(r" (?=[.,;:!?])", "", " ".join(text.split())) for text in said]


def _spread(reading: str, written: str) -> list[str]:
    """One piece per written letter, with an even share of the reading at each word's start."""
    said, starts = reading.split(), [0, *(m.end() for m in re.finditer(r"(?<=\S) (?=\S)", written))]
    pieces = [""] * len(written)
    for n, start in enumerate(starts):
        share = said[len(said) * n // len(starts) : len(said) * (n + 1) // len(starts)]
        pieces[start] = f" {' '.join(share)} "
    return pieces
