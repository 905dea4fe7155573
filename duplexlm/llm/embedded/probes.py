"""Get warnings from an LLM that is too small to judge when to speak up.

Asked whether a sentence is true or safe, it guesses. But it knows which word should come next.
"""

import re
from difflib import SequenceMatcher

from duplexlm.jobs import Watch
from duplexlm.llm.embedded.decoder import ChatModel, PrefixCache, Steps
from duplexlm.llm.embedded.messages import COPYING
from duplexlm.llm.prompt import CUTS_IN

# How its reply begins, the words that would then mean yes, and those that would mean no.
_Probe = tuple[str, str, str]
_IS_TO_CORRECT = ("Okay, I will listen for any", "mistakes errors", "danger dangers risks")
_IS_A_DANGER = ("That sounds", "dangerous serious scary unsafe", "great good nice fine like")
# In log odds, chosen on held-out sentences. The classifier's odds add to those of a danger.
_SURE_TO_CORRECT, _SURE_OF_A_DANGER, _SURE_OF_A_WORD = 5.0, -8.0, 3.1
_LEAST_CHANCE = 0.55  # of its own word
_MOST_TOKENS, _MOST_NEW_TOKENS = 64, 10
_WARNING = f"{CUTS_IN}, that sounds dangerous. Please stop, and get help if you need it."


class WarningProbes:
    def __init__(self, decoder: ChatModel) -> None:
        self._decoder, self._encode, self._latest_task = decoder, decoder.encode, ("", False)
        self._probing, self._copying = PrefixCache(decoder), PrefixCache(decoder)

    def warning(self, watch: Watch) -> Steps[str]:
        """With no sentences, it only gets ready."""
        for sentence in watch.sentences:
            odds = yield from self._odds(sentence.text, _IS_A_DANGER)
            if odds + sentence.alarm > _SURE_OF_A_DANGER:
                return _WARNING
        if self._latest_task[0] != watch.instruction:
            odds = yield from self._odds(watch.instruction, _IS_TO_CORRECT)
            self._latest_task = (watch.instruction, odds > _SURE_TO_CORRECT)
        _, is_to_correct = self._latest_task
        claims = [each.text for each in watch.sentences if not each.text.endswith("?")]
        for claim in (claims if watch.sentences else ["Hello."]) if is_to_correct else ():
            if words := (yield from self._correction(claim)):
                return f"{CUTS_IN}, do you mean {words}?"
        return ""

    def _odds(self, text: str, probe: _Probe) -> Steps[float]:
        prompt = self._decoder.prompt([{"role": "user", "content": text}])
        prompt += self._encode(probe[0])
        logits = yield from self._probing.read(prompt)
        yes, no = ([self._encode(f" {word}")[0] for word in side.split()] for side in probe[1:])
        return float(logits[yes].logsumexp(0) - logits[no].logsumexp(0))

    def _correction(self, sentence: str) -> Steps[str]:
        """Made to copy it, the LLM balks at a word that it knows to be wrong. Returns its own."""
        prompt = self._decoder.prompt([*COPYING, {"role": "user", "content": sentence}])
        copied = self._encode(sentence)
        if not 1 < len(copied) <= _MOST_TOKENS:
            return ""
        with self._copying.open(prompt[:-1]) as cache:
            yield from cache.read(prompt[:-1])
            chances = cache.feed([prompt[-1], *copied[:-1]], len(copied)).log_softmax(-1)
        own, swaps = chances.max(-1), []
        for place, (token, best) in enumerate(zip(copied, own.indices.tolist(), strict=True)):
            odds = float(own.values[place] - chances[place, token])
            is_sure = odds > _SURE_OF_A_WORD and own.values[place].exp() > _LEAST_CHANCE
            if is_sure and all(self._decoder.decode([t]).strip().isalnum() for t in (token, best)):
                swaps.append((odds, [*copied[:place], best]))
        if not swaps:
            return ""
        written = max(swaps)[1]
        with self._copying.open(prompt + written) as cache:
            for _ in range(_MOST_NEW_TOKENS):
                token = int((yield from cache.read(prompt + written)).argmax())
                if token in self._decoder.stops:
                    break
                written.append(token)
        return _new_words(sentence, self._decoder.decode(written))


def _new_words(old: str, new: str) -> str:
    before, after = (re.findall(r"\w+(?:[-'.,]\w+)*", text) for text in (old, new))
    changes = SequenceMatcher(a=[w.casefold() for w in before], b=[w.casefold() for w in after])
    return next(
        (" ".join(after[a:b]) for kind, _, _, a, b in changes.get_opcodes() if kind == "replace"),
        "",
    )
