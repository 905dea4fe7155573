"""Compare texts, whatever their case, punctuation and way of writing numbers."""

import re

from transformers.models.whisper.english_normalizer import EnglishTextNormalizer

from duplexlm.bench.answers.prompts import Prompt

normalised = EnglishTextNormalizer({})


def names(text: str, phrase: str) -> bool:
    wanted = re.sub(r"^(the|an?) ", "", normalised(phrase).strip())
    return bool(wanted) and f" {wanted} " in f" {normalised(text)} "


def is_right(answer: str, question: Prompt) -> bool:
    """Only a sum's last number counts, or working that lists many numbers would win."""
    if question.kind == "GSM8K":
        numbers = re.findall(r"\d+(?:\.\d+)?", re.sub(r"\bone\b", "1", normalised(answer)))
        wanted = [float(number.replace(",", "")) for number in question.answers]
        return bool(numbers) and float(numbers[-1]) in wanted
    return any(names(answer, right) for right in question.answers)


def has_answer(said: str, question: Prompt) -> bool:
    """A key may be the start of a word, as "prawn" is of "prawns"."""
    return any(f" {normalised(key).strip()}" in f" {normalised(said)}" for key in question.answers)


def is_within(text: str, whole: str) -> bool:
    """Whether `whole` has all these words, in this order."""
    remaining = iter(whole.split())
    return all(word in remaining for word in text.split())
