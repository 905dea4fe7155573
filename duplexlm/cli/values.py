"""The values that flags may have."""

import argparse
import math

from duplexlm._defaults import NAME_LETTERS, SPEAK_UP_LETTERS

_LONGEST_S = 86_400  # A 16-bit WAV file holds a little more.
_MOST_CONVERSATIONS = 256


def _number(text: str, most: float, what: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not 0 <= number <= most:
        raise argparse.ArgumentTypeError(f"'{text}' is not {what}, 0 to {most}")
    return number


def seconds(text: str) -> float:
    return _number(text, _LONGEST_S, "a number of seconds")


def wait(text: str) -> float:
    return _number(text, 25, "a number of seconds")  # A request stalls after 30.


def port(text: str) -> int:
    return 0 if text == "0" else _count(text, 65_535)


def patience(text: str) -> float:
    return _number(text, 1, "a number")


def _words(text: str, most: int) -> str:
    if not any(map(str.isalpha, text)) or len(text) > most:
        raise argparse.ArgumentTypeError(f"give words, of at most {most} characters")
    return text.strip()


def name(text: str) -> str:
    return _words(text, NAME_LETTERS)


def instruction(text: str) -> str:
    return _words(text, SPEAK_UP_LETTERS)


def _count(text: str, most: int) -> int:
    if not (text.isdecimal() and 1 <= int(text) <= most):
        raise argparse.ArgumentTypeError(f"'{text}' is not a count from 1 to {most}")
    return int(text)


def limit(text: str) -> int | None:
    if text != "all" and not (text.isdecimal() and int(text)):
        raise argparse.ArgumentTypeError(f"'{text}' is not a count from 1 up, or `all`")
    return None if text == "all" else int(text)


def conversations(text: str) -> int:
    return _count(text, _MOST_CONVERSATIONS)


def minutes(text: str) -> int:
    return _count(text, _LONGEST_S // 60)


def steps(text: str) -> int:
    return _count(text, 10**8)


def batch(text: str) -> int:
    return _count(text, 10**5)


def rank(text: str) -> int:
    return 0 if text == "0" else _count(text, 4096)


def seed(text: str) -> int:
    return 0 if text == "0" else _count(text, 10**9)


def temperature(text: str) -> float:
    return _number(text, 5, "a temperature")
