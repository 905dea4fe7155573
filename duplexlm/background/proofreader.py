"""Get corrections from a small LLM. Asked whether a sentence is true, it guesses; but made to
copy one, it balks at the word that it knows to be wrong."""

import re
from difflib import SequenceMatcher
from typing import Any

from duplexlm.background.context import Context, Steps
from duplexlm.background.examples import COPYING
from duplexlm.background.jobs import Message, Result

# In log odds: of its own word against the user's, and of mistakes against dangers.
_SURE_OF_A_WORD, _SURE_OF_ITS_TASK = 3.1, 5.0
_LEAST_CHANCE = 0.55  # of its own word
_MOST_TOKENS, _MOST_NEW_TOKENS = 64, 10
_PROMISE = "Okay, I will listen for any"
_MISTAKES, _DANGERS = (" mistakes", " errors"), (" danger", " dangers", " risks")


class Proofreader:
    def __init__(self, model: Any, tokenizer: Any) -> None:
        self._tokenizer, self._context = tokenizer, Context(model)
        self._latest_task = ("", False)

    def is_wanted(self, instruction: str) -> Steps[bool]:
        """Whether the instruction asks for corrections, and not only for warnings."""
        known, is_wanted = self._latest_task
        if instruction != known:
            prompt = self._prompt([], instruction) + self._encode(_PROMISE)
            logits = yield from self._context.branch([]).read(prompt)
            mistakes, dangers = (
                logits[[self._encode(word)[0] for word in words]].logsumexp(0)
                for words in (_MISTAKES, _DANGERS)
            )
            is_wanted = bool(mistakes - dangers > _SURE_OF_ITS_TASK)
            self._latest_task = (instruction, is_wanted)
        return is_wanted

    def correction(self, sentence: str) -> Steps[str]:
        """The words that it would put in place of some of these, if it is sure."""
        prompt, copied = self._prompt(COPYING, sentence), self._encode(sentence)
        if not 1 < len(copied) <= _MOST_TOKENS:
            return ""
        context = self._context = self._context.branch(prompt[:-1])
        yield from context.read(prompt[:-1])
        chances = context.feed([prompt[-1], *copied[:-1]], len(copied)).log_softmax(-1)
        own, swaps = chances.max(-1), []
        for place, (token, best) in enumerate(zip(copied, own.indices.tolist(), strict=True)):
            odds = float(own.values[place] - chances[place, token])
            is_sure = odds > _SURE_OF_A_WORD and own.values[place].exp() > _LEAST_CHANCE
            if is_sure and self._is_of_a_word(token) and self._is_of_a_word(best):
                swaps.append((odds, [*copied[:place], best]))
        if not swaps:
            return ""
        return _new_words(sentence, (yield from self._finished(prompt, max(swaps)[1])))

    def _finished(self, prompt: list[int], written: list[int]) -> Steps[str]:
        context = self._context.branch(prompt + written)
        logits = yield from context.read(prompt + written)
        for _ in range(_MOST_NEW_TOKENS):
            if (token := int(logits.argmax())) in self._tokenizer.all_special_ids:
                break
            logits = context.feed([token])[-1]
            yield Result(done=False)
        return self._tokenizer.decode(context.tokens[len(prompt) :])

    def _is_of_a_word(self, token: int) -> bool:
        return self._tokenizer.decode([token]).strip().isalnum()

    def _encode(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False)

    def _prompt(self, examples: list[Message], text: str) -> list[int]:
        return self._tokenizer.apply_chat_template(
            [*examples, {"role": "user", "content": text}],
            add_generation_prompt=True,
            return_dict=False,
            enable_thinking=False,
        )


def _new_words(old: str, new: str) -> str:
    before, after = (re.findall(r"\w+(?:[-'.,]\w+)*", text) for text in (old, new))
    changes = SequenceMatcher(a=[w.casefold() for w in before], b=[w.casefold() for w in after])
    return next(
        (" ".join(after[a:b]) for kind, _, _, a, b in changes.get_opcodes() if kind == "replace"),
        "",
    )
