"""Text normalisation for English: numbers, dates, money, codes, addresses and abbreviations."""

import re
from collections.abc import Callable, Sequence
from functools import cache
from itertools import accumulate
from math import gcd

import regex
from num2words import num2words

# A pattern, and a function from its groups to their reading, or to None to leave them be.
Rule = tuple[str, Callable[..., str | None]]

_NUMBER = r"\d{1,3}(?:,\d{3})+(?:\.\d+)?|\d+(?:\.\d+)?|\.\d+"
_MONTHS = ["January", "February", "March", "April", "May", "June", "July", "August", "September",
           "October", "November", "December"]  # fmt: skip
_MONTH = "|".join([*_MONTHS, "Sept", *(month[:3] for month in _MONTHS)])
_WEEKDAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
_WEEKDAY = "|".join([*_WEEKDAYS, "Tues", "Thurs", *(day[:3] for day in _WEEKDAYS)])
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
    "Ph.D": "P H D", "PhD": "P H D", "Tue": "Tuesday", "Tues": "Tuesday",
    "Thu": "Thursday", "Thurs": "Thursday", "Fri": "Friday", "Apt": "apartment", "Ste": "suite",
    "Ln": "lane", "Hwy": "highway", "Pkwy": "parkway", "Tel": "telephone",
}  # fmt: skip
_BEFORE_A_NUMBER = {"no": "number", "p": "page", "pp": "pages", "ext": "extension",
                    "fig": "figure", "vol": "volume", "ch": "chapter", "c": "circa"}  # fmt: skip
_SYMBOLS = {"+": "plus", "=": "equals", "×": "times", "÷": "divided by", "&": "and", "@": "at",
            "≈": "is about", "<": "less than", ">": "greater than", "²": "squared", "³": "cubed",
            "π": "pi", "%": "percent", "°": "degrees", "±": "plus or minus", "→": "to",
            "≤": "at most", "≥": "at least", "≠": "is not", "√": "the square root of"}  # fmt: skip
_IN_ADDRESSES = {".": "dot", "@": ", at", "-": "dash", "_": "underscore", "/": "slash",
                 "+": "plus", ":": "colon", "?": "question mark", "=": "equals", "&": "and",
                 "#": "hash", "~": "tilde", "%": "percent"}  # fmt: skip
_DOMAINS = ("com|org|net|edu|gov|mil|int|info|biz|io|ai|co|app|dev|me|tv|uk|us|ca|au|nz|ie|in|de|"
            "fr|es|it|nl|ch|eu|jp|"
            "pdf|txt|docx?|xlsx?|csv|json|html|js|py|jpg|png|zip|exe")  # fmt: skip
_COMPASS = {"N": "north", "S": "south", "E": "east", "W": "west"}
_STREET = "St|Street|Ave|Avenue|Rd|Road|Blvd|Boulevard|Dr|Drive|Ln|Lane|Way|Place|Court|Parkway"
_STATES = dict(re.findall(r"([A-Z]{2}) (.+?)(?:, |$)", (
    "AL Alabama, AK Alaska, AZ Arizona, AR Arkansas, CA California, CO Colorado, CT Connecticut, "
    "DE Delaware, FL Florida, GA Georgia, HI Hawaii, ID Idaho, IL Illinois, IN Indiana, IA Iowa, "
    "KS Kansas, KY Kentucky, LA Louisiana, ME Maine, MD Maryland, MA Massachusetts, MI Michigan, "
    "MN Minnesota, MS Mississippi, MO Missouri, MT Montana, NE Nebraska, NV Nevada, OH Ohio, "
    "NH New Hampshire, NJ New Jersey, NM New Mexico, NY New York, NC North Carolina, OR Oregon, "
    "ND North Dakota, OK Oklahoma, PA Pennsylvania, RI Rhode Island, SC South Carolina, UT Utah, "
    "SD South Dakota, TN Tennessee, TX Texas, VT Vermont, VA Virginia, WA Washington, WY Wyoming, "
    "WV West Virginia, WI Wisconsin"
)))  # fmt: skip
_SAINTS = ("Andrew|Ann|Augustine|Francis|George|Helen|James|John|Joseph|Lawrence|Louis|Luc|Luke|"
           "Mark|Martin|Mary|Michael|Patrick|Paul|Peter|Regis|Thomas|Vincent")  # fmt: skip
_ROMAN = ["I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX", "X", "XI", "XII", "XIII", "XIV",
          "XV", "XVI", "XVII", "XVIII", "XIX", "XX", "XXI", "XXII", "XXIII"]  # fmt: skip
_COUNTED = "War|Part|Chapter|Act|Volume|Bowl|Type|Phase|Episode|Book|Level|Class|Stage|Title"
_RULERS = ("Alexander|Benedict|Catherine|Charles|Edward|Elizabeth|Frederick|George|Henry|Ivan|"
           "James|John|Leo|Louis|Mary|Napoleon|Nicholas|Paul|Peter|Philip|Pius|Richard|"
           "William")  # fmt: skip
_VULGAR = {"½": "1/2", "⅓": "1/3", "⅔": "2/3", "¼": "1/4", "¾": "3/4", "⅕": "1/5", "⅙": "1/6",
           "⅛": "1/8", "⅜": "3/8", "⅝": "5/8", "⅞": "7/8"}  # fmt: skip
_LONGEST_CARDINAL = 15


def _words(number: int, to: str = "cardinal") -> str:
    return re.sub("[-,]", " ", num2words(number, to=to))


def _digits(text: str) -> str:
    return " ".join(_words(int(digit)) for digit in re.findall(r"\d", text))


def _grouped(text: str) -> str:
    """Digit by digit, with a pause between the groups as they are written."""
    groups = re.findall(r"\d+", text)
    if len(groups) == 1 and len(digits := groups[0]) > 6:  # Too many to take in at once.
        groups = re.findall(r"\d{4}$|\d{2}(?=\d{3}$)|\d{3}", digits)
    return "plus " * text.startswith("+") + ", ".join(map(_digits, groups))


def _spelled(code: str) -> str:
    return " ".join(_digits(c) or c.upper() if c.isalnum() else "," for c in code)


def _label(text: str) -> str:
    """Letters and one number, as in B12, 14A or SAVE20."""
    return " ".join(
        (_number(part) if len(part) < 3 or re.fullmatch("[1-9]00+", part) else _digits(part))
        if part.isdigit()
        else _spelled(part) if len(part) < 3 else part
        for part in re.findall(r"\d+|[A-Za-z]+", text)
    )  # fmt: skip


def _address(text: str) -> str:
    """An e-mail address, a URL or a file's name."""

    def read(part: str) -> str:
        is_word = re.search("(?i)[aeiouy]", part) and len(part) > 2 and part != "api"
        return part if is_word or part in ("co", "go", "me", "my", "on", "to") else _spelled(part)

    parts = regex.findall(r"\p{L}+|\d+|\S", re.sub("^https?://|/$", "", text))
    return " ".join(_IN_ADDRESSES.get(part) or read(part) for part in parts)


def _number(text: str) -> str:
    whole, _, decimals = text.replace(",", "").partition(".")
    is_code = len(whole) > _LONGEST_CARDINAL or re.match(r"0\d", whole)
    spoken = _digits(whole) if is_code or not whole else _words(int(whole))
    return f"{spoken} point {_digits(decimals)}" if decimals else spoken


def _plural(noun: str, count: str) -> str:
    return noun if count.lstrip("0") == "1" else _PLURALS.get(noun, f"{noun}s")


def _year(text: str) -> str:
    return f"oh {_words(int(text))}" if int(text) < 10 else _words(int(text), "year")


def _date(month: str, day: str | None, year: str | None, day_first: bool = False) -> str:
    name = _MONTHS[int(month) - 1] if month.isdigit() else _in_full(month)
    ordinal = _words(int(day), "ordinal") if day else ""
    return " ".join([f"{ordinal} of {name}" if day_first else f"{name} {ordinal}",
                     _year(year) if year else ""])  # fmt: skip


def _slashed_date(first: str, second: str, year: str | None = None) -> str | None:
    """Month first, unless it cannot be."""
    month, day = (first, second) if int(first) <= 12 else (second, first)
    is_date = 1 <= int(month) <= 12 and 1 <= int(day) <= 31
    return _date(month, day, year, day_first=int(first) > 12) if is_date else None


def _in_full(name: str) -> str:
    return next(full for full in _MONTHS + _WEEKDAYS if full.startswith(name))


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
    part = {2: "half", 4: "quarter"}.get(int(bottom)) or _words(int(bottom), "ordinal")
    return f"{_number(top)} {_plural(part.removeprefix('one '), top)}"


def _slashed(top: str, bottom: str) -> str:
    """Two numbers with nothing around them to say whether they are a fraction or a date."""
    a, b = int(top), int(bottom)
    if (a, b) == (24, 7) or (a == b and a in (20, 50)) or (a + b == 100 and not a % 10):
        return f"{_number(top)} {_number(bottom)}"
    if (a, b) == (9, 11):
        return "nine eleven"
    is_padded = top.startswith("0") or bottom.startswith("0")
    if 0 < a < b and (b <= 10 or (b in (12, 16, 32, 64, 100) and gcd(a, b) == 1)) and not is_padded:
        return _fraction(top, bottom)
    date = _slashed_date(top, bottom) if is_padded or a <= 12 < b else None
    return date or f"{_number(top)} over {_number(bottom)}"


def _quotient(top: str, bottom: str) -> str:
    is_fraction = 0 < int(top) < int(bottom) <= 16
    return _fraction(top, bottom) if is_fraction else f"{_number(top)} over {_number(bottom)}"


def _house_number(digits: str) -> str:
    high, low = digits[:2], digits[2:]
    if digits.endswith("000"):
        return _number(digits)
    return f"{_number(high)} {'hundred' if low == '00' else _year(low)}"


def _hyphenated(first: str, second: str) -> str | None:
    """Two long numbers are a range if they rise, and are round, close or years. Else, a code."""
    low, high = int(first), int(second)
    is_near = len(first) == len(second) and (high < 2100 or high - low < 100)
    is_range = low < high and (is_near or not (low % 50 or high % 50))
    is_padded = first.startswith("0") or second.startswith("0")
    return None if is_range and not is_padded else _grouped(f"{first}-{second}")


def _money_range(
    sign: str, low: str, low_scale: str | None, high: str, scale: str | None
) -> str | None:
    if not scale and float(low.replace(",", "")) >= float(high.replace(",", "")):
        return None
    if re.search(r"\.\d\d$", low) and not scale:
        return f"{_money(sign, low, None)} to {_money(sign, high, None)}"
    return f"{_number(low)} {_SCALES.get(low_scale or '', '')} to {_money(sign, high, scale)}"


def _decade(digits: str) -> str:
    return re.sub("y$", "ie", _year(digits) if len(digits) == 4 else _number(digits)) + "s"


def _roman(numeral: str, to: str = "cardinal") -> str:
    return _words(_ROMAN.index(numeral.upper()) + 1, to)


def _regnal(numeral: str) -> str:
    return f"the {_roman(numeral, 'ordinal')}"


def _either(options: Sequence[str] | dict[str, str]) -> str:
    return "|".join(map(re.escape, sorted(options, key=len, reverse=True)))


_DAY = r"(3[01]|[12]\d|0?[1-9])(?:st|nd|rd|th)?\b"
_HALF = r" ?([AaPp])\.?[Mm]\b"
_YEAR = r"1[1-9]\d\d|20\d\d"
_LONG_ROMAN = _either([numeral for numeral in _ROMAN if len(numeral) > 1])
_DASH = "(?:[-–]| [-–] )"
_SIGN = "[$£€¥₹]"
_SCALE = rf"(?: ?((?:thousand|[mb]illion|trillion)|(?<! )(?:{'|'.join(_SCALES)}))\b)?"
_START, _END = r"(?<![\w$£€¥₹/]|\d[,.:])", r"(?![\w%°/]|[,.:]\d)"  # of a number
_SENTENCE_START = r"(?:^|[.!?:] )\W*"
_OWN_STOP = r"(?:\.(?=\S| [^A-Z]))?"  # An abbreviation's full stop, unless it ends a sentence.
# What follows a number that counts something: a unit, or a word that looks like a plural.
_THINGS = (
    rf" (?:(?:{_UNIT}|people|men|women|children|feet|percent|more|million|billion|square|per)\b"
    r"|(?!(?:has|was|does|yes|its|as|always|sometimes|perhaps|starts|ends|works|leaves|departs|"
    r"arrives|lands|expires|opens|closes|seems|needs|gets|goes|ships)\b)[a-z]+[^\Wsui']s\b)"
)
_IS = r"(?: is| was|:)?,? #?"
_CODE_CUE = (
    r"(?i:\b(?:code|passcode|password|pin|otp|id|reference|ref\.?|locator|confirmation|zip|"
    r"postcode|extension|ext\.?|ending(?: in| with)?|last (?:four|4)(?: digits)?(?: are)?|"
    r"(?:phone|order|account|booking|reservation|ticket|tracking|serial|case|card|flight|room|"
    rf"policy|confirmation|reference|member|claim|invoice|your|my|our|their) (?:number|no\.)){_IS}"
    r"|\b(?:flight|room|suite|order|invoice|apt\.?|apartment) #?)"
)
_PHONE_CUE = (
    r"(?i:\b(?:call(?:ed|ing)?|dial(?:l?ed|l?ing)?|text|ring|phone|tel\.?|fax|mobile|hotline|"
    rf"(?:emergency|contact) number)(?: [a-z]+ (?:at|on))?{_IS})"
)
_DATE_CUE = (
    r"(?i:\b(?:on|due|until|till|since|before|after|dated?|born|deadline|starts?|ends?|"
    rf"scheduled for|booked for|{_WEEKDAY})\.?{_IS})"
)
_NOT_A_DATE = (
    r"(?! (?:of|an?|the|cup|teaspoon|tablespoon|inch|mile|hour|day|pound|power|price|off|full|done|"
    rf"through|tank|{_UNIT})s?\b)"
)
_HEAT = (
    r"(?i:\b(?:temperature|oven|bake|(?:pre)?heat|fever|high|low|warm|cold|hot|boil|freez|reach))"
)

# In order: an earlier rule claims its stretch of the text.
_RULES: list[Rule] = [
    # E-mail and the web
    (r"(?u)(?<![\w.+-])(\w[\w.+-]*@[\w-]+(?:\.[\w-]+)+)", _address),
    (r"\b((?:https?://|www\.)\S*[\w/])", _address),
    (rf"(?u)(?<![\w.-])(\w[\w-]*(?:\.[\w-]+)*\.(?:{_DOMAINS})\b(?:/\S*\w)?)", _address),
    (rf"{_START}(\d{{1,3}}(?:\.\d{{1,3}}){{3}}){_END}", _address),
    # Dates
    (r"\b(\d{4})-(0[1-9]|1[0-2])-([0-3]\d)\b", lambda y, m, d: _date(m, d, y)),
    (rf"{_START}(\d\d?)/(\d\d?)/(\d{{4}}|\d\d){_END}", _slashed_date),
    (rf"{_START}(\d\d?)[-.](\d\d?)[-.]({_YEAR}){_END}", _slashed_date),
    (rf"(?<=(?i:expir\w+|exp\.?)(?: date)?{_IS})(0[1-9]|1[0-2])/(\d\d){_END}",
     lambda month, year: _date(month, None, year)),
    (rf"{_START}(0?[1-9]|1[0-2])/({_YEAR}){_END}", lambda month, year: _date(month, None, year)),
    # Sums, before they can be taken for dates, ranges or codes
    (r"(?<=[\d)]) ?[-−–] ?(?=[$£€(\d][^A-Za-z=]*=)", lambda: "minus"),
    (r"(?<![\d.,]|\d/)(\d{1,6})/(\d{1,6})\b(?= ?[=*×+])(?<!\d \d+/\d+)", _quotient),
    (rf"(?<={_DATE_CUE}(?:\d\d?/\d\d?(?:{_DASH}| to | and | or ))?)(\d\d?)/"
     rf"(\d\d?){_END}{_NOT_A_DATE}",
     _slashed_date),
    (rf"\b({_MONTH})\.? {_DAY}{_DASH}{_DAY}(?![:.]\d|{_HALF.replace('(', '(?:')})",
     lambda month, first, last: f"{_date(month, first, None)} to {_words(int(last), 'ordinal')}"),
    (rf"\b({_MONTH})\.? {_DAY}(?![:.]\d)(?:,? (\d{{4}})\b)?", _date),
    (rf"\b{_DAY}(?={_DASH}\d\d? (?:{_MONTH})\b)", lambda day: _words(int(day), "ordinal")),
    (rf"\b{_DAY} (?:of )?({_MONTH})\b(?:\.?,? (\d{{4}})\b)?", lambda d, m, y: _date(m, d, y, True)),
    (rf"\b({_MONTH})\.? (\d{{4}})\b", lambda month, year: _date(month, None, year)),
    (rf"\b({_WEEKDAY}|{_MONTH})\.?{_DASH}({_WEEKDAY}|{_MONTH})\b",
     lambda first, last: f"{_in_full(first)} to {_in_full(last)}"),
    (rf"(?:(?<=\b(?:{_WEEKDAY})\.?(?:,| and| or| to| through|, and) |\b(?:on|every|next) )"
     rf"|(?=\w+\.?(?:,| and| or| to| through)? (?:{_WEEKDAY}|{_MONTH})\b))\b"
     rf"({_WEEKDAY})\b{_OWN_STOP}",
     _in_full),
    # Telephone numbers and codes
    (r"\b1[-. ](800|900)[-. ](\d{3}[-. ]\d{4})\b",
     lambda free, rest: f"one {_number(free)}, {_grouped(rest)}"),
    (r"(?<![\w)])(\+\d(?:[-. ()]{0,2}\d){6,14})\b", _grouped),
    (rf"{_START}((?:1[-. ])?(?:\(\d{{3}}\) ?|\d{{3}}[-. ])\d{{3}}[-. ]\d{{4}}){_END}", _grouped),
    (rf"{_START}(?<!\d-)(\(?0\d{{1,4}}\)?(?:[ -]\d{{2,8}}){{1,4}}){_END}(?<=[\d ()-]{{9}})",
     _grouped),
    (rf"{_START}(\d{{4}}(?: \d{{4}}){{3}}|\d{{2,}}(?:-\d{{2,}}){{2,}}(?<=\d{{3}}[\d-]*)){_END}",
     _grouped),
    (rf"(?<={_PHONE_CUE}|{_CODE_CUE})(\d{{3,}}+(?:[ -]\d{{2,}}+)*+){_END}(?!{_THINGS})", _grouped),
    (rf"{_START}(911){_END}(?!(?! calls){_THINGS}|-)", _digits),
    (r"\b([A-Z]{1,2}\d[A-Z\d]?) (\d[A-Z]{2})\b",
     lambda out, in_: f"{_label(out)}, {_spelled(in_)}"),
    (rf"(?<=(?i:\b(?:code|reference|locator|confirmation|plate)(?: number)?){_IS})([A-Z]{{5,8}})\b",
     _spelled),
    (rf"{_START}(\d{{3,}})-(\d{{4,}}){_END}(?!{_THINGS})", _hyphenated),
    (rf"{_START}(\d{{4,}})-(\d{{3}}){_END}(?!{_THINGS})", _hyphenated),
    (r"(?<=(?i:\b(?:seat|gate|row|room|flat|apt\.?|apartment|unit|exit)s?)(?: is)? )(\d+[A-Z])\b",
     _label),
    (r"\b(\d+)h ?(\d\d?)m(?:in)?\b",
     lambda h, m: f"{_measure(h, '', 'h')} {_measure(m, '', 'min')}"),
    (rf"{_START}(?![\dx]+(?:{_UNIT})?\b)([A-Za-z]*\d+[A-Za-z]+\d[A-Za-z\d]*|[A-Z]+\d+[A-Z]+)\b",
     _spelled),
    (r"\b(\d+(?:\.\d+){2,})", lambda dotted: " point ".join(map(_number, dotted.split(".")))),
    # Money, times and measures
    (rf"({_SIGN})({_NUMBER})([kKmM])?{_DASH}{_SIGN}?({_NUMBER}){_SCALE}", _money_range),
    (rf"(?<=\b[Aa]n? )({_SIGN})(\d[\d,]*+){_SCALE}(?= [a-z])",  # "a $20 bill"
     lambda *price: _money(*price).removesuffix("s")),
    (rf"({_SIGN}|\b(?:USD|GBP|EUR) ?)({_NUMBER}){_SCALE}", _money),
    (rf"\b([01]?\d|2[0-4]):([0-5]\d)(?::00)?(?:{_HALF}|\b)", _time),
    (rf"\b(1[0-2]|[1-9])(?:\.([0-5]\d))?{_HALF}", _time),
    (r"\b(\d{1,15})(?:st|nd|rd|th)\b", lambda number: _words(int(number), "ordinal")),
    (r"\b(\d{3}0|[1-9]0)'?s\b", _decade),
    (r"\b([1-8])['′’] ?(1[01]|\d)(?:[\"″”]|\b)",
     lambda ft, inch: f"{_number(ft)} foot {_number(inch)}"),
    (rf"(?<=\d )([NSEW]|[NS][EW])\b\.?(?= (?:[A-Z\d]\w* ){{1,2}}(?:{_STREET})\b)",
     lambda point: " ".join(map(_COMPASS.__getitem__, point))),
    (rf"(?<={_HEAT}.*)\b(\d{{1,3}}) ?([FC])\b",
     lambda degrees, scale: _measure(degrees, "", f"°{scale}")),
    (rf"{_START}(?!401k)({_NUMBER})(k\b|[KM](?={_THINGS}))",
     lambda n, k: f"{_number(n)} {_SCALES[k]}"),
    # Fractions
    (rf"{_START}({_NUMBER})/(5|10|100){_END}(?:(?= stars)|(?<=\.\d/\d+)|"
     rf"(?<=(?i:rat(?:ed|ing)|scored?|gave|give|got)"
     r"\b[\w ]{1,16}[\d./]+)(?! of))", lambda got, of: f"{_number(got)} out of {_number(of)}"),
    (r"(?<=\d)[ -]([1-9]\d?)/([2-9]|16|32)\b(?!/)",
     lambda top, bottom: f"and {_fraction(top, bottom)}".replace("and one", "and a", top == "1")
     if int(top) < int(bottom) else None),
    (rf"(?<=\d) ?({_either(_VULGAR)})",
     lambda sign: f"and {_fraction(*_VULGAR[sign].split('/'))}".replace("one", "a")),
    (rf"({_either(_VULGAR)})", lambda sign: _fraction(*_VULGAR[sign].split("/"))),
    (r"(?<![\d.]|\d/)(\d{1,6})/([1-9]\d{0,5})(?= of\b)",
     lambda top, bottom: _fraction(top, bottom)),
    (r"(?<![\d.]|\d/)(\d{1,6})/(\d{1,6})\b(?![/.]\d)", _slashed),
    (rf"(?<![A-Za-z\d])({_NUMBER})([ -]?)({_UNIT})(?![\w'])", _measure),
    (rf"(?<=(?:\d/\d\d?|{_either(_VULGAR)}) )({_UNIT})(?![\w'])",
     lambda unit: _UNITS[unit].replace("*", "")),
    (rf"(?<=\d ?[A-Za-z]*)/({_UNIT})\b", lambda unit: f"per {_UNITS[unit].replace('*', '')}"),
    # Signs between numbers
    (rf"(?<![\w)%])[-−](?={_SIGN}?\.?\d)", lambda: "minus"),
    (rf"(?<=\d) - (?=[\d.]+(?:{_THINGS}|%|:\d|{_HALF.replace('(', '(?:')}))", lambda: "to"),
    (r"(?<=\d )[-−](?= [$£€]?\d)", lambda: "minus"),
    (rf"(?<=[\d%°]|\d ?[AaPp]\.?[Mm]\.?|\d(?:st|nd|rd|th|k|°[CF])){_DASH}"
     rf"(?={_SIGN}?\d|(?:{_MONTH}) \d)",
     lambda: "to"),
    (r"(?<=\d) ?x ?(?=\d)|(?<=\d)x\b|(?<=[\w)] ?)\*(?= ?[$(]?\d)|(?<=\d)\*(?=\w)", lambda: "times"),
    (r"(?<=\d )/(?= \d)", lambda: "divided by"),
    (r"(?<=\d ?[A-Za-z]+)/s\b", lambda: "per second"),
    (r"(?<=\d(?: ?[A-Za-z]+)?)/(?=[a-z])", lambda: "per"),
    (r"(?<=\d):(?=\d)", lambda: "to"),
    (r"\^(?=\d)", lambda: "to the power of"),
    (rf"~(?={_SIGN}?\d)", lambda: "about"),
    (r"#(?=\d)", lambda: "number"),
    (r"(?<=\b[A-G])#", lambda: "sharp"),
    (r"\b(No|(?<!\.)(?:pp?|c)|(?i:ext|fig|vol|ch))\. ?(?=\d)",
     lambda w: _BEFORE_A_NUMBER[w.lower()]),
    # Lists
    (r"(?<!\S)\(?(\d\d?)\)(?= )(?<!\([^()]* \d+\))", lambda item: f"{_number(item)},"),
    (r"(?<!\S)\(?(i{1,3}|iv|vi{0,3})\)(?= )", lambda item: f"{_roman(item)},"),
    (r"(?<!\S)\(?([a-h])\)(?= )", lambda item: f"{item.upper()},"),
    (rf"{_START}(\d+(?:,\d\d?)+){_END}", lambda row: ", ".join(map(_number, row.split(",")))),
    (r"(?<![\w'-])([A-Za-z](?:-[A-Za-z]){2,})(?![\w-])", _spelled),
    (r"(?<=[a-z]{2}) (?:>|->|→) (?=[A-Z][a-z])", lambda: ", then"),
    # Plain numbers
    (rf"(?<={_SENTENCE_START}|\b(?:at|is|on|to) )([1-9]\d{{3}})"
     rf"(?= (?:[A-Z\d][\w.]* ){{1,3}}(?:{_STREET})\b)",
     _house_number),
    (rf"\b([A-Za-z]+(?!(?:{_YEAR})\b)\d+|\d+[A-Z]{{1,3}})\b(?![.,]\d)", _label),
    (rf"(?<![\d,.]|\b(?i:in|since|the|by|until) )(?!(?:19|20)\d\d )([1-9]\d{{3,14}})"
     rf"(?=(?:{_DASH}\d+)?{_THINGS})",
     _number),
    (rf"{_START}(\d{{4}})(?= (?:people|dollars|pounds|euros|feet|miles|calories|points)\b)",
     _number),
    (rf"(?<![\d,.])({_YEAR}|(?<=\b(?i:in|since|year|of) )10\d\d)(?![\d]|[,.]\d)", _year),
    (r"(?<=\b(?:about|over|nearly|equals|(?:answer|total|sum|population) (?:is|of)) |= ?)(\d{5,15})"
     + _END, _number),
    (r"(?<![\d,.])(\d{5,})(?<!00)(?![\d]|[,.]\d)", _grouped),  # A postcode or an account.
    (rf"({_NUMBER})", _number),
    (r"(\d)", _digits),  # The rest of a number that an earlier rule took a part of.
    # Abbreviations
    (rf"(?<=(?:\d|\b(?:on|onto|at|along)) (?!{_WEEKDAY}|{_MONTH})"
     rf"(?:[A-Z][\w.]* ){{1,3}})Dr\b{_OWN_STOP}",
     lambda: "drive"),
    (rf"(?<=(?<!{_SENTENCE_START})\b[A-Z]\w* |\b(?:Main|High|Wall|\d+(?:st|nd|rd|th)) )St\b"
     rf"(?!\.? (?:{_SAINTS})){_OWN_STOP}", lambda: "street"),
    (r"\b(St|Dr)\b\.?(?= [A-Z])", lambda title: {"St": "saint", "Dr": "doctor"}[title]),
    (rf"\b(St|Dr)\b{_OWN_STOP}", lambda road: {"St": "street", "Dr": "drive"}[road]),
    (rf"\b(Ave|Rd|Blvd|Ln|Pkwy|etc|Inc|Ltd|Corp)\b{_OWN_STOP}", _ABBREVIATIONS.__getitem__),
    (rf"\b({_either(_ABBREVIATIONS)})\b(?:\.(?=.))?", _ABBREVIATIONS.__getitem__),
    (r"(?<=[a-z],? )([A-Z]{2})(?= \d{5}\b)(?<!\b(?:your|the|my|is|user|order) ID)", _STATES.get),
    (r"(?<=\b(?:in|to|from|near) (?:[A-Z][a-z.]+ ?){1,3}, )([A-Z]{2})\b", _STATES.get),
    (rf"(?<=\b(?i:{_COUNTED}) )({_LONG_ROMAN})\b", _roman),
    (rf"(?<=\b(?:{_COUNTED}) )([IVX])\b(?!['’])", _roman),
    (rf"(?<=\b(?:{_RULERS}) )({_LONG_ROMAN}|[VX](?!\. [A-Z]))\b", _regnal),
    (r"(?<=\b(?:(?:King|Queen|Pope|Tsar|Emperor) \w+|Elizabeth|Napoleon) )(I)\b(?!['’])", _regnal),
    (rf"(?<=\b(?:{_RULERS}) )(I)(?= of |[.,?]|$)", _regnal),
    (r"(?<=\b[A-Z][a-z]+ )(III?|VIII?|XI[IV]I?)\b", _regnal),
    (r"(?<=\b[A-Z][a-z]+ [A-Z][a-z]+ )(IV|VI|IX)\b(?! [a-z])", _regnal),
    (r"\b(III?|VIII?|XIII?)\b", _roman),
    (r"(?<![\w.])((?:[A-Z]\.)+[A-Z])\b(?:\.(?=.))?", lambda letters: " ".join(letters.split("."))),
    (r"(?<![\w/])w/(o\b)?(?!\w)", lambda out: "without" if out else "with"),
    (rf"([{''.join(_SYMBOLS)}])", _SYMBOLS.__getitem__),
]  # fmt: skip


def spoken(words: list[str]) -> list[str]:
    """What to say for each written word."""
    return rewritten(words, _RULES)


def rewritten(words: list[str], rules: Sequence[Rule]) -> list[str]:
    """One string for each word. A reading that spans several words is shared out among them."""
    text = " ".join(words)
    pieces = list(text)  # what to say for each letter
    claimed = [False] * len(text)
    for pattern, read in rules:
        for match in _compiled(pattern).finditer(text):
            start, end = match.span()
            if not any(claimed[start:end]) and (reading := read(*match.groups())) is not None:
                claimed[start:end] = [True] * (end - start)
                pieces[start:end] = _spread(reading, match[0])
    ends = list(accumulate(len(word) + 1 for word in words))
    said = ("".join(pieces[a:b]) for a, b in zip([0, *ends], ends, strict=False))
    return [re.sub(r" (?=[.,;:!?]|['’]s\b)", "", " ".join(text.split())) for text in said]


@cache
def _compiled(pattern: str) -> regex.Pattern[str]:
    return regex.compile(pattern, 0 if pattern.startswith("(?u") else regex.ASCII)


def _spread(reading: str, written: str) -> list[str]:
    """One piece per written letter, with a share of the reading at each word's start."""
    starts = [word.start() for word in re.finditer(r"\S+", written)] or [0]
    said, groups = reading.split(), re.split("(?<=,) ", reading)
    shares = groups if len(groups) == len(starts) else said  # as in a telephone number
    pieces = [""] * len(written)
    for n, start in enumerate(starts):
        share = shares[len(shares) * n // len(starts) : len(shares) * (n + 1) // len(starts)]
        pieces[start] = f" {' '.join(share)} "
    return pieces
