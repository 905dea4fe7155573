"""Have an embedded LLM go on from worked examples, which it reads only once."""

from llguidance import LLMatcher
from torch import Tensor

from duplexlm.llm.embedded.decoder import ChatModel, PrefixCache, Steps

MOST_LETTERS = 300  # of a request
_MOST_TOKENS = 40


class Examples:
    def __init__(self, decoder: ChatModel, text: str) -> None:
        self._decoder, self._text, self._cache = decoder, text, PrefixCache(decoder)
        self._is_read = False

    def prepare(self) -> Steps[None]:
        if not self._is_read:
            yield from self.logits("")
            self._is_read = True

    def logits(self, case: str) -> Steps[Tensor]:
        return (yield from self._cache.read(self._decoder.encode(self._text + case, True)))

    def written(self, case: str, form: str) -> Steps[str]:
        """The rest of the line, which matches the pattern `form`. Empty if it runs on."""
        prompt = self._decoder.encode(self._text + case, True)
        grammar = LLMatcher.grammar_from_regex(rf" ({form})\n")
        with self._cache.open(prompt) as cache:
            written = yield from cache.write(prompt, grammar, _MOST_TOKENS)
        return self._decoder.decode(written or []).strip()
