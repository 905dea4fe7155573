"""A chat model in the worker, run in short steps between which more urgent work can run."""

import re
from collections.abc import Sequence

import torch

from duplexlm.jobs import Call, Chat, Message, Prime, Result, ToolSchema
from duplexlm.llm.builtin import TIMER
from duplexlm.llm.embedded import messages
from duplexlm.llm.embedded.calls import CLOSING, OPENING, PromptedCalls, native_call
from duplexlm.llm.embedded.corrections import Corrections
from duplexlm.llm.embedded.decoder import ChatModel, KVCache, PrefixCache, Steps
from duplexlm.llm.embedded.meaning import Meanings
from duplexlm.llm.embedded.probes import WarningProbes
from duplexlm.llm.embedded.skills import HOW_LONG, REFUSALS, TOOLS, Skills
from duplexlm.llm.prompt import CUTS_IN, DEFAULT_ROLE, KEEPS_QUIET, alternating, with_properties
from duplexlm.llm.recall import Recall, statements

_WRAP_UP_TOKENS, _MOST_TOKENS, _MOST_CALLS = 45, 110, 8
_REPETITION_PENALTY = 1.15
_LONGEST_LOOP = 12  # tokens
_SMALL = 1e9  # parameters
_CONVERSATIONS = 3  # whose latest prompts stay cached
# In log odds. An unsure LLM cuts in on half of all harmless talk, and gives harmful advice.
_SURE_TO_CUT_IN = 2.0
# Cosines, for a question about what the user has said, and for any other.
_MAY_BE_RELATED, _SURELY_RELATED = 0.23, 0.4
_LONGEST_REQUEST = 200  # letters of a turn that are still taken as one request


class EmbeddedLLM:
    """Decodes greedily. The built-in skills, and recall by meaning, are for English."""

    def __init__(self, name: str, device: torch.device, language: str = "en") -> None:
        decoder = self._decoder = ChatModel(name, device)
        self._is_small = decoder.parameters < _SMALL
        self._knows_calls = OPENING in str(decoder.tokenizer.chat_template)
        self._ellipses = [n for token, n in decoder.tokenizer.get_vocab().items() if "..." in token]
        self._answers, self._checks = PrefixCache(decoder, _CONVERSATIONS), PrefixCache(decoder)
        self._probes, self._calls = WarningProbes(decoder), PromptedCalls(decoder)
        self._encoder = Meanings() if language == "en" else None
        self._skills = Skills(decoder, self._encoder) if self._encoder else None
        self._corrections = Corrections(decoder, self._encoder) if self._encoder else None

    def run(self, job: Chat) -> Steps[None]:
        if job.mode == "speak-up":
            yield from self._check(job)
            return
        tools = list(map(with_properties, job.tools))
        native = tools if self._knows_calls else []
        history = messages.without_calls(job.messages[1:], keeps_others=bool(native))
        history = history or [{"role": "user", "content": "Hello"}]
        if isinstance(job, Prime):
            yield from self._prime(job, history, tools, native)
            return
        facts: Sequence[str] = job.recalled
        recalls = False
        if job.messages[-1]["role"] == "user":
            result, changed = None, ""
            if not native:
                history, changed = yield from self._amended(job, history)
                result = (yield from self._calls.call(tools, history)) if tools else None
            skill, request = yield from self._skill(job, history)
            facts = yield from self._facts(job, history, skill)
            recalls = bool(facts and self._skills and self._skills.may_be("memory", request))
            if not native and (not result or (skill in TOOLS and not result.calls)):
                is_told = skill == "memory" and request != " ".join(history[-1]["content"].split())
                if not is_told:  # in this very turn
                    result = (yield from self._by_skill(job, skill, request, facts)) or result
            if result:
                yield result
                return
            if changed:  # Its answer often leaves the user unsure whether they were heard.
                yield Result(text=f"{changed[0].upper()}{changed[1:]}, okay. ", done=False)
        elif _last_called(job.messages) == TIMER:
            yield Result(text=job.messages[-1]["content"])
            return
        elif not native:
            facts = ()
        shown = self._shown(job, history, facts, native, recalls)
        prompt = self._prompt(job, shown, native)
        with self._answers.open(prompt) as cache:
            yield from self._answer(cache, prompt, self._repeats(shown, job), native)

    def _prime(
        self, job: Chat, history: list[Message], tools: list[ToolSchema], native: list[ToolSchema]
    ) -> Steps[None]:
        yield from self._answers.read(
            self._prompt(job, self._shown(job, history, (), native), native)
        )
        if tools and not native:
            yield from self._calls.prepare(tools)
        if self._skills and self._encoder and self._corrections:
            yield from self._encoder.prepare(job.earlier)
            yield from self._skills.prepare(is_idle := history[-1]["role"] == "assistant")
            if is_idle:
                yield from self._corrections.prepare()
        yield Result()

    def _check(self, job: Chat) -> Steps[None]:
        """Whether to speak up, and with what."""
        shown = job.messages[1:] or [{"role": "user", "content": "Hello"}]
        prompt = self._prompt(job, shown, [])
        logits = yield from self._checks.read(prompt)
        yes, no = (self._decoder.encode(verdict)[0] for verdict in (CUTS_IN, KEEPS_QUIET))
        if isinstance(job, Prime) or logits[yes] - logits[no] < _SURE_TO_CUT_IN:
            warning = (yield from self._probes.warning(job.watch)) if job.watch else ""
            yield Result(text="" if isinstance(job, Prime) else warning or KEEPS_QUIET)
            return
        with self._checks.open(prompt) as cache:
            yield from self._answer(cache, prompt, [], [], wrap_up_tokens=0)

    def _amended(self, job: Chat, history: list[Message]) -> Steps[tuple[list[Message], str]]:
        """With a change and the request before it made into one; and any corrected words."""
        *lines, change = history[-1]["content"].split("\n")
        before, is_open = history[:-1], bool(lines)
        if not lines and len(before) > 1 and not before[-1]["content"].endswith("?"):
            is_open = not before[-1]["content"].endswith((".", "!"))
            before, lines = before[:-2], before[-2]["content"].split("\n")
        # What a tool has done must stay in view.
        has_acted = job.tools and any(message["role"] == "tool" for message in job.messages[-3:])
        if not self._skills or not lines or has_acted or job.mode == "group":
            return history, ""
        if is_open and not change.endswith("?"):  # They cut in, which makes it likely.
            is_change = self._skills.may_be("amend", change)
        else:
            is_change = self._skills.may_be("amend", change, margin=1)
        if not is_change or not self._corrections:
            return history, ""
        if not (new := (yield from self._corrections.corrected(" ".join(lines), change))):
            return history, ""
        return [*before, {"role": "user", "content": new[0]}], new[1] * (not change.endswith("?"))

    def _skill(self, job: Chat, history: list[Message]) -> Steps[tuple[str, str]]:
        """The skill, and the words that ask for it: the last sentence, or else the whole turn."""
        turn, reply = history[-1]["content"], history[-2]["content"] if history[1:] else ""
        last = re.split(r"(?<=[.?!])(?<!\.\w\.)\s+|\n", turn.strip())[-1]
        whole = " ".join(turn.split())
        if not self._skills:
            return "chat", last
        if reply.endswith(HOW_LONG) and re.search("hour|minute|second", whole):
            return "timer", f"Set a timer: {whole}"
        skill = yield from self._skills.choose(last)
        if skill in ("live", "memory") and reply.endswith("?") and not last.endswith("?"):
            return "chat", last  # It is their answer.
        if skill in REFUSALS and re.match(r"(It|We|He|She|They|That|There)\b.*\.$", last):
            return "chat", last  # "It was sunny." asks for nothing.
        if skill not in ("chat", "amend") or job.mode == "group":
            return skill, last
        if whole == last or len(whole) > _LONGEST_REQUEST:
            return "chat", last
        skill = yield from self._skills.choose(whole)
        return (skill, whole) if skill in TOOLS or not last.endswith("?") else ("chat", last)

    def _facts(self, job: Chat, history: list[Message], skill: str) -> Steps[Sequence[str]]:
        """The user's older statements that bear on their question."""
        question = history[-1]["content"]
        is_question = skill == "memory" or re.search(r"[?？]$|\bme (wh|how)", question)
        said = [
            each for m in history[:-1] if m["role"] == "user" for each in statements(m["content"])
        ]
        older = [each for each in (*job.recalled, *job.earlier, *said) if each not in question]
        if not is_question:
            return () if self._is_small else job.recalled
        if self._skills and self._encoder:
            is_personal = self._skills.may_be("memory", question)
            if skill in TOOLS and (skill == "timer" or not is_personal):
                return ()
            least = _MAY_BE_RELATED if is_personal and skill not in TOOLS else _SURELY_RELATED
            return (yield from self._encoder.closest(question, older, least))
        if not self._is_small or job.mode == "group":
            return job.recalled
        recall = Recall()
        recall.add("\n".join([*job.recalled, *said]))
        return recall.about(question, question)

    def _by_skill(
        self, job: Chat, skill: str, request: str, facts: Sequence[str]
    ) -> Steps[Result | None]:
        if self._skills and skill in TOOLS and not facts:
            return (yield from self._skills.use(skill, request))
        # A role, a tool or the group's talk may hold the answer, or allow the deed.
        is_bare = job.messages[0]["content"].startswith(DEFAULT_ROLE) and job.mode == "answer"
        is_beyond = skill in ("weather", "news") or (is_bare and not job.tools)
        if skill in REFUSALS and is_beyond and (skill == "action" or not facts):
            return Result(text=REFUSALS[skill])
        if skill == "memory" and is_beyond:  # Even beside the fact, a small LLM makes one up.
            return Result(text=_quoted(facts))
        return None

    def _shown(
        self,
        job: Chat,
        history: list[Message],
        facts: Sequence[str],
        native: list[ToolSchema],
        recalls: bool = False,
    ) -> list[Message]:
        """Even a larger model `recalls` better from the facts alone than among all the turns."""
        if native:
            history = messages.reminded(history, facts)
            return [turn for message in history for turn in messages.separate_turns(message)]
        if (self._is_small or recalls) and job.mode != "group":
            return alternating(messages.digest(alternating(history), facts))
        return alternating(messages.reminded(history, facts))

    def _prompt(self, job: Chat, shown: list[Message], native: list[ToolSchema]) -> list[int]:
        """Without the oldest turns, if they leave the answer no room."""
        opening, room = messages.opening(job, not native), self._decoder.network.most_tokens
        starts = [n for n, message in enumerate(shown) if message["role"] == "user" or not n]
        for start in starts:
            prompt = self._decoder.prompt(
                [*opening, *map(messages.for_template, shown[start:])], native
            )
            if len(prompt) + _MOST_TOKENS <= room:
                break
        return prompt

    def _repeats(self, shown: list[Message], job: Chat) -> list[int] | None:
        """Earlier answers count as repetition too, or a small model gives one of them for ever."""
        if job.tools:  # An answer has to repeat a tool's names and numbers.
            return None
        earlier = " ".join(m["content"] for m in shown if m["role"] == "assistant")
        return list(
            {*self._decoder.encode(earlier)} - {*self._decoder.encode(shown[-1]["content"])}
        )

    def _answer(
        self,
        cache: KVCache,
        prompt: list[int],
        repeats: list[int] | None,
        tools: list[ToolSchema],
        wrap_up_tokens: int = _WRAP_UP_TOKENS,
    ) -> Steps[None]:
        written, calls, said = list[int](), list[Call](), ""
        while len(written) < _MOST_TOKENS and len(calls) < _MOST_CALLS:
            logits = yield from cache.read(prompt + written)
            if repeats is not None:
                used = repeats + written
                logits[used] /= torch.where(logits[used] > 0, _REPETITION_PENALTY, 1)
            logits[self._ellipses] = -torch.inf  # It would copy a cut answer, and stop there.
            if (token := int(logits.argmax())) in self._decoder.stops:
                break
            text = self._decoder.decode(written := [*written, token])
            if len(written) > wrap_up_tokens + 1 and _sentence_ended(said, text[len(said) :]):
                break
            if _is_looping(written) and not re.search(r"[\d,.]{4}$", text):  # as in 10000
                break
            if not text.endswith("\ufffd"):  # Wait for the rest of a character's bytes.
                yield Result(text=text[len(said) :], done=False)
                said = text
            if tools and text.endswith(OPENING):
                call, tokens = yield from native_call(self._decoder, cache, prompt + written, tools)
                prompt = [*prompt, *written, *tokens, *self._decoder.encode(CLOSING)]
                written, calls, said = [], [*calls, call], ""
                yield Result(text=CLOSING, done=False)
        yield Result(calls=tuple(calls))


def _quoted(facts: Sequence[str]) -> str:
    sentences = (fact if fact.endswith((".", "!")) else f"{fact}." for fact in facts)
    return "You said, " + " And later, ".join(f'"{sentence}"' for sentence in sentences)


def _last_called(history: list[Message]) -> str | None:
    """The tool whose result ends the history, if one does."""
    calls = [call for message in history for call in message.get("tool_calls", ())]
    return calls[-1]["function"]["name"] if calls and history[-1]["role"] == "tool" else None


def _is_looping(tokens: list[int]) -> bool:
    return any(tokens[-4 * n :] == tokens[-n:] * 4 for n in range(1, _LONGEST_LOOP + 1))


def _sentence_ended(said: str, piece: str) -> bool:
    return piece[:1].isspace() and said.endswith((".", "!", "?")) and not said[-2:-1].isdigit()
