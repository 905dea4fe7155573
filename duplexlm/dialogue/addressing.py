"""Which words are for the agent, and what it has been told about taking turns.

It carries out what the model makes of each sentence, and of its sound.
"""

from collections.abc import Sequence
from dataclasses import replace
from enum import Enum, auto
from typing import Any

from duplexlm._defaults import NAME_LETTERS, SPEAK_UP_LETTERS
from duplexlm.addressee.sentence import Name, Order, Sentence, Situation
from duplexlm.dialogue.dialogue import Dialogue
from duplexlm.dialogue.segmenter import Utterance, UtteranceSegmenter
from duplexlm.dialogue.settings import Listening, TurnSettings
from duplexlm.model.policy_config import PolicyConfig
from duplexlm.model.streams import Status

_UNDONE_BY = {
    Order.PATIENT: Order.PROMPT,
    Order.HUSH: Order.ACKNOWLEDGE,
    Order.WATCH: Order.UNWATCH,
}


class Owed(Enum):
    """What the latest words call for, beyond any answer."""

    UNKNOWN = auto()  # The model decides.
    NOTHING = auto()  # They were for someone else.
    A_NOD = auto()  # They were an order.
    THE_FLOOR = auto()  # It must give way: it was told to, or somebody answered in its place.


class AddresseeFilter:
    def __init__(
        self,
        dialogue: Dialogue,
        segmenter: UtteranceSegmenter,
        settings: TurnSettings,
        config: PolicyConfig,
    ) -> None:
        self.settings, self._dialogue, self._segmenter = settings, dialogue, segmenter
        self.can_speak_up = self.filters = True
        self._is_invited = False  # to answer, though it was told to be patient
        self._config, self._owed, self._must_give_way = config, Owed.UNKNOWN, False
        self._after_hold: Listening = "normal"
        self._of_role: dict[Order, Sentence] = {}
        self._unsure_name = self._possible_name = ""
        self._predates_hold = False  # Words that were under way when it began cannot end it.

    def change(self, **changes: Any) -> None:
        old, self.settings = self.settings, replace(self.settings, **changes)
        if self.settings.listening == "hold" != old.listening:
            self._after_hold, self._must_give_way = old.listening, True
            self._predates_hold = self._segmenter.busy

    def gave_way(self) -> None:
        self._must_give_way = False

    @property
    def owed(self) -> Owed:
        return Owed.THE_FLOOR if self._must_give_way else self._owed

    @property
    def name(self) -> Name | None:
        name = self.settings.name
        return Name(name, is_unsure=name == self._unsure_name) if name else None

    @property
    def status(self) -> Status:
        """What the model is told: how it is to listen, or else the state of its reply."""
        if self._dialogue.has_floor:
            return self._dialogue.status
        if self.settings.listening == "patient" and (self._segmenter.busy or not self._is_invited):
            return Status.PATIENT
        return Status.IN_GROUP if self.settings.name else self._dialogue.status

    @property
    def needs_words_soon(self) -> bool:
        """Its next step hangs on the words, so they cannot wait for the turn to be surely over."""
        settings = self.settings
        is_reserved = settings.name or settings.listening != "normal" or self._segmenter.is_far
        return bool(is_reserved or settings.speak_up)

    def tick(self) -> None:
        self._predates_hold &= self._segmenter.busy
        if self._segmenter.busy and not self._segmenter.is_far:
            self._settle(Owed.NOTHING)
        if self._dialogue.has_floor:
            self._settle(Owed.A_NOD)

    def is_plain(self, utterance: Utterance) -> bool:
        """Whether it would reach the dialogue as it is."""
        situation = self._situation(utterance)
        has_orders = any(self._orders_in(sentence, situation) for sentence in utterance.sentences)
        return situation == Situation.ALONE and not has_orders

    def take(self, utterance: Utterance) -> tuple[list[Sentence], list[Sentence]]:
        """Returns the sentences that were meant for it, and those that it only overheard."""
        situation, obeyed = self._situation(utterance), set[Order]()
        kept, overheard, ordering = list[Sentence](), list[Sentence](), list[Sentence]()
        said: list[Sentence] = []
        earlier, self._possible_name = self._possible_name, ""
        for sentence in utterance.sentences:
            self._possible_name = sentence.possible_name or self._possible_name
            sentence = self._as_introduction(sentence, self._possible_name or earlier)
            said.append(sentence)
            if orders := self._orders_in(sentence, situation):
                self._obey(orders, sentence)
                obeyed |= orders
                ordering.append(sentence)
                if Order.NAMING in orders:
                    situation, kept, overheard = Situation.GROUP, [], overheard + kept
                elif Order.HOLD in orders:
                    situation = Situation.THINKING
            elif situation in (Situation.ALONE, *sentence.addressed) or (
                kept and self.settings.name
            ):
                kept.append(sentence)
            else:
                overheard.append(sentence)

        if Order.NAMING in obeyed or (overheard and self.settings.name):
            self._overhear(_text(overheard), situation, was_named=Order.NAMING in obeyed)
        if Order.PATIENT in obeyed and _is_only_a_reason(kept, self._config.longest_reason_words):
            kept, ordering = [], [each for each in said if each in kept or each in ordering]
        if kept and (Order.HOLD not in obeyed or Situation.THINKING in kept[-1].addressed):
            self._end_hold()
        holding = [each for each in ordering if Order.HOLD in each.orders]
        if kept or holding:
            its = [each for each in said if each in kept or each in ordering]
            self._dialogue.add_user_words(_text(its), () if overheard else utterance.meaning)
        else:
            self._dialogue.pass_over(_text(ordering))
        asks_for_quiet = bool(obeyed & {Order.PATIENT, Order.HOLD, Order.NAMING, Order.DUTY})
        self._owed = Owed.UNKNOWN if kept else Owed.NOTHING
        if obeyed and not asks_for_quiet:
            self._owed = Owed.A_NOD
            self._end_hold()
        if kept or obeyed:
            self._is_invited = bool(kept) and Situation.THINKING in kept[-1].addressed
        return kept + ordering, overheard

    def follow_role(self, sentences: Sequence[Sentence]) -> None:
        """Only what is new in it counts, so that the user's own orders since then stand."""
        old = self._of_role
        self._of_role = {o: each for each in sentences for o in each.orders if o in _UNDONE_BY}
        for order, undo in _UNDONE_BY.items():
            if (sentence := self._of_role.get(order)) and sentence != old.get(order):
                self._obey(self._of_use({order}), sentence)
            elif not sentence and order in old:
                self._obey(self._of_use({undo}), old[order])

    def _situation(self, utterance: Utterance) -> Situation:
        dialogue = self._dialogue
        if not self.filters:
            return Situation.ALONE
        if self.settings.name:
            if dialogue.has_floor or dialogue.was_interrupted:
                return Situation.CUT
            if dialogue.has_words and self.settings.listening != "hold":
                return Situation.CALLED
            if not (reply := dialogue.history.latest_reply):
                return Situation.GROUP
            return Situation.ASKED if reply.endswith("?") else Situation.ANSWERED
        if utterance.is_far:
            return Situation.DISTANT
        if self.settings.listening == "hold":
            return Situation.HOLDING
        # One sentence that is misread must not cost a long turn its answer.
        asides = [each for each in utterance.sentences if Situation.ALONE not in each.addressed]
        is_aside = 2 * len(_text(asides)) > len(utterance.text)
        return Situation.DISTANT if is_aside else Situation.ALONE

    def _as_introduction(self, sentence: Sentence, name: str) -> Sentence:
        """After "Meet Ada", "Speak only when we ask you" shows who was meant."""
        if Order.DUTY not in sentence.orders or self.settings.name or not name:
            return sentence
        return replace(sentence, orders=sentence.orders | {Order.NAMING}, name=name)

    def _orders_in(self, sentence: Sentence, situation: Situation) -> set[Order]:
        if not self.filters:
            return set()
        orders = self._of_use(set(sentence.orders))
        if not any(map(str.isalpha, sentence.name or self.settings.name or "")):
            orders -= {Order.NAMING}
        return orders if situation in sentence.addressed else orders & {Order.DUTY}

    def _of_use(self, orders: set[Order]) -> set[Order]:
        """Words that would change nothing were most likely no order."""
        settings = self.settings
        idle = {
            Order.PROMPT: settings.listening == "normal",
            Order.HUSH: bool(settings.name),
            Order.ACKNOWLEDGE: settings.backchannels,
            Order.WATCH: not self.can_speak_up,
            Order.UNWATCH: not settings.speak_up,
            Order.DUTY: not settings.name,
            Order.UNNAME: not settings.name,
        }
        return {order for order in orders if not idle.get(order)}

    def _obey(self, orders: set[Order], sentence: Sentence) -> None:
        changes: dict[Order, dict[str, Any]] = {
            Order.PATIENT: {"listening": "patient"},
            Order.PROMPT: {"listening": "normal"},
            Order.HOLD: {"listening": "hold"},
            Order.HUSH: {"backchannels": False},
            Order.ACKNOWLEDGE: {"backchannels": True},
            Order.WATCH: {"speak_up": sentence.text[:SPEAK_UP_LETTERS]},
            Order.UNWATCH: {"speak_up": None},
            Order.NAMING: {"name": self._name_from(sentence)},
            Order.UNNAME: {"name": None},
        }
        if Order.NAMING in orders and sentence.name.islower() and not self.settings.name:
            self._unsure_name = changes[Order.NAMING]["name"]
        for order in sorted(orders):
            self.change(**changes.get(order, {}))
        self._predates_hold &= Order.HOLD not in orders  # Whatever is under way came after it.

    def _name_from(self, sentence: Sentence) -> str | None:
        """A name that Whisper gave no capital was most likely misheard."""
        heard = sentence.name[:NAME_LETTERS]
        if heard.islower():
            return self.settings.name or heard.title()[:NAME_LETTERS]
        return heard or self.settings.name

    def _overhear(self, text: str, situation: Situation, was_named: bool) -> None:
        """Someone who speaks up in its place takes the request off its hands."""
        dialogue = self._dialogue
        is_more_than_a_nod = (
            dialogue.was_interrupted or len(text.split()) > self._config.longest_nod_words
        )
        self._must_give_way |= was_named or (situation == Situation.CUT and is_more_than_a_nod)
        dialogue.overhear(text)

    def _settle(self, owed: Owed) -> None:
        self._owed, self._is_invited = Owed.UNKNOWN if self._owed == owed else self._owed, False

    def _end_hold(self) -> None:
        if self.settings.listening == "hold" and not self._predates_hold:
            self.change(listening=self._after_hold)


def _is_only_a_reason(sentences: Sequence[Sentence], most_words: int) -> bool:
    """Such as "I need to think", which wants no answer."""
    asks = any(Situation.THINKING in sentence.addressed for sentence in sentences)
    return not asks and 0 < len(_text(sentences).split()) <= most_words


def _text(sentences: Sequence[Sentence]) -> str:
    return " ".join(sentence.text for sentence in sentences)
