"""The values that flags may have."""

import argparse
import json
import math
from contextlib import suppress
from functools import partial

from duplexlm._defaults import NAME_LETTERS, SPEAK_UP_LETTERS

_LONGEST_S = 86_400  # A 16-bit WAV file holds a little more.


def _number(most: float, what: str, text: str, least: float = 0) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not least <= number <= most:
        raise argparse.ArgumentTypeError(f"'{text}' is not {what}, {least} to {most}")
    return number


def _count(least: int, most: int, text: str) -> int:
    if not (text.isdecimal() and least <= int(text) <= most):
        raise argparse.ArgumentTypeError(f"'{text}' is not a count from {least} to {most}")
    return int(text)


def _words(most: int, text: str) -> str:
    if not any(map(str.isalpha, text)) or len(text) > most:
        raise argparse.ArgumentTypeError(f"give words, of at most {most} characters")
    return text.strip()


def json_object(text: str) -> dict[str, object]:
    with suppress(ValueError):
        if isinstance(value := json.loads(text), dict):
            return value
    raise argparse.ArgumentTypeError("give a JSON object, in single quotes for the shell")


def limit(text: str) -> int | None:
    if text != "all" and not (text.isdecimal() and int(text)):
        raise argparse.ArgumentTypeError(f"'{text}' is not a count from 1 up, or `all`")
    return None if text == "all" else int(text)


seconds = partial(_number, _LONGEST_S, "a number of seconds")
wait = partial(_number, 25, "a number of seconds")  # A request stalls after 30.
patience = partial(_number, 1, "a number")
speed = partial(_number, 2, "a speed", least=0.5)
temperature = partial(_number, 5, "a temperature")
port = partial(_count, 0, 65_535)
conversations = partial(_count, 1, 256)
minutes = partial(_count, 1, _LONGEST_S // 60)
steps = partial(_count, 1, 10**8)
batch = partial(_count, 1, 10**5)
rank = partial(_count, 0, 4096)
seed = partial(_count, 0, 10**9)
name = partial(_words, NAME_LETTERS)
instruction = partial(_words, SPEAK_UP_LETTERS)
