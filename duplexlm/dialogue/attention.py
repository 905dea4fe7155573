"""Which words are for the model, and what it has been told about taking turns.

Pure: it carries out what the reader and the bearing network decide.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from duplexlm._defaults import NAME_LETTERS, SPEAK_UP_LETTERS
from duplexlm.addressee.sentence import Name, Order, Sentence, Situation
from duplexlm.dialogue.ears import Ears, Utterance
from duplexlm.dialogue.manner import Listening, Manner
from duplexlm.dialogue.turns import Turns

_LONGEST_NOD, _LONGEST_REASON = 2, 10  # words
_UNDONE_BY = {
    Order.PATIENT: Order.PROMPT,
    Order.HUSH: Order.ACKNOWLEDGE,
    Order.WATCH: Order.UNWATCH,
}


class Attention:
    def __init__(self, dialogue: Turns, ears: Ears, manner: Manner) -> None:
        self.manner, self._dialogue, self._ears = manner, dialogue, ears
        self.can_speak_up = self.filters = True
        self.must_give_way = False  # for the caller to carry out, and reset
        self._after_hold: Listening = "normal"
        self._of_role: dict[Order, Sentence] = {}
        self._unsure_name = self._possible_name = ""
        self._is_invited = self._owes_nothing = self._owes_a_nod = False
        self._predates_hold = False  # Words that were under way when it began cannot end it.

    def change(self, **settings: Any) -> None:
        old, self.manner = self.manner, replace(self.manner, **settings)
        if self.manner.listening == "hold" != old.listening:
            self._after_hold, self.must_give_way = old.listening, True
            self._predates_hold = self._ears.busy

    @property
    def may_start(self) -> bool:
        dialogue, ears = self._dialogue, self._ears
        if self.manner.listening == "hold" or self.must_give_way:
            return False
        is_owed = dialogue.has_words or dialogue.was_interrupted or self._owes_a_nod
        if self.manner.name:
            return is_owed and not ears.busy
        if dialogue.was_interrupted and ears.busy:
            return not ears.sounds_distant or dialogue.has_words
        return is_owed or not (self._owes_nothing or ears.sounds_distant)

    @property
    def is_patient(self) -> bool:
        wants_answer = self._is_invited and not self._ears.busy
        return self.manner.listening == "patient" and not wants_answer

    @property
    def may_backchannel(self) -> bool:
        manner = self.manner
        return manner.backchannels and manner.listening == "normal" and not manner.name

    @property
    def name(self) -> Name | None:
        name = self.manner.name
        return Name(name, is_unsure=name == self._unsure_name) if name else None

    @property
    def needs_words_soon(self) -> bool:
        """Its next step hangs on the words, so they cannot wait for the turn to be surely over."""
        manner = self.manner
        is_reserved = manner.name or manner.listening != "normal" or self._ears.sounds_distant
        return bool(is_reserved or manner.speak_up)

    def tick(self) -> None:
        self._predates_hold &= self._ears.busy
        if self._ears.busy and not self._ears.sounds_distant:
            self._owes_nothing = self._is_invited = False
        if self._dialogue.has_floor:
            self._owes_a_nod = self._is_invited = False

    def is_plain(self, utterance: Utterance) -> bool:
        """Whether it would reach the dialogue as it is."""
        situation = self._situation(utterance)
        has_orders = any(self._orders_in(reading, situation) for reading in utterance.sentences)
        return situation == Situation.ALONE and not has_orders

    def take(self, utterance: Utterance) -> tuple[list[Sentence], list[Sentence]]:
        """Returns the sentences that were meant for it, and those that it only overheard."""
        situation, obeyed = self._situation(utterance), set[Order]()
        kept, overheard, ordering = list[Sentence](), list[Sentence](), list[Sentence]()
        earlier, self._possible_name = self._possible_name, ""
        for reading in utterance.sentences:
            self._possible_name = reading.possible_name or self._possible_name
            reading = self._as_introduction(reading, self._possible_name or earlier)
            if orders := self._orders_in(reading, situation):
                self._obey(orders, reading)
                obeyed |= orders
                ordering.append(reading)
                if Order.NAMING in orders:
                    situation, kept, overheard = Situation.GROUP, [], overheard + kept
                elif Order.HOLD in orders:
                    situation = Situation.THINKING
            elif situation in (Situation.ALONE, *reading.addressed) or (kept and self.manner.name):
                kept.append(reading)
            else:
                overheard.append(reading)

        if Order.NAMING in obeyed or (overheard and self.manner.name):
            self._overhear(_text(overheard), situation, was_named=Order.NAMING in obeyed)
        if Order.PATIENT in obeyed and _is_only_a_reason(kept):
            self._dialogue.overhear(_text(kept))
            kept, ordering = [], ordering + kept
        if kept and (Order.HOLD not in obeyed or Situation.THINKING in kept[-1].addressed):
            self._end_hold()
        if words := _text([*kept, *(each for each in ordering if Order.HOLD in each.orders)]):
            self._dialogue.add_user_words(words)
        else:
            self._dialogue.pass_over()
        asks_for_quiet = bool(obeyed & {Order.PATIENT, Order.HOLD, Order.NAMING, Order.DUTY})
        self._owes_a_nod = bool(obeyed) and not asks_for_quiet
        self._owes_nothing = not kept and not self._owes_a_nod
        if self._owes_a_nod:
            self._end_hold()
        if kept or obeyed:
            self._is_invited = bool(kept) and Situation.THINKING in kept[-1].addressed
        return kept + ordering, overheard

    def follow_role(self, sentences: Sequence[Sentence]) -> None:
        """Only what is new in it counts, so that the user's own orders since then stand."""
        old = self._of_role
        self._of_role = {o: each for each in sentences for o in each.orders if o in _UNDONE_BY}
        for order, undo in _UNDONE_BY.items():
            if (reading := self._of_role.get(order)) and reading != old.get(order):
                self._obey(self._of_use({order}), reading)
            elif not reading and order in old:
                self._obey(self._of_use({undo}), old[order])

    def _situation(self, utterance: Utterance) -> Situation:
        dialogue = self._dialogue
        if not self.filters:
            return Situation.ALONE
        if self.manner.name:
            if dialogue.has_floor or dialogue.was_interrupted:
                return Situation.CUT
            if dialogue.has_words and self.manner.listening != "hold":
                return Situation.CALLED
            if not (reply := dialogue.history.latest_reply):
                return Situation.GROUP
            return Situation.ASKED if reply.endswith("?") else Situation.ANSWERED
        if utterance.sounds_distant:
            return Situation.DISTANT
        if self.manner.listening == "hold":
            return Situation.HOLDING
        # One sentence that is misread must not cost a long turn its answer.
        asides = [each for each in utterance.sentences if Situation.ALONE not in each.addressed]
        is_aside = 2 * len(_text(asides)) > len(utterance.text)
        return Situation.DISTANT if is_aside else Situation.ALONE

    def _as_introduction(self, reading: Sentence, name: str) -> Sentence:
        """After "Meet Ada", "Speak only when we ask you" shows who was meant."""
        if Order.DUTY not in reading.orders or self.manner.name or not name:
            return reading
        return replace(reading, orders=reading.orders | {Order.NAMING}, name=name)

    def _orders_in(self, reading: Sentence, situation: Situation) -> set[Order]:
        if not self.filters:
            return set()
        orders = self._of_use(set(reading.orders))
        if not any(map(str.isalpha, reading.name or self.manner.name or "")):
            orders -= {Order.NAMING}
        return orders if situation in reading.addressed else orders & {Order.DUTY}

    def _of_use(self, orders: set[Order]) -> set[Order]:
        """Words that would change nothing were most likely no order."""
        manner = self.manner
        idle = {
            Order.PROMPT: manner.listening == "normal",
            Order.HUSH: bool(manner.name),
            Order.ACKNOWLEDGE: manner.backchannels,
            Order.WATCH: not self.can_speak_up,
            Order.UNWATCH: not manner.speak_up,
            Order.DUTY: not manner.name,
            Order.UNNAME: not manner.name,
        }
        return {order for order in orders if not idle.get(order)}

    def _obey(self, orders: set[Order], reading: Sentence) -> None:
        changes: dict[Order, dict[str, Any]] = {
            Order.PATIENT: {"listening": "patient"},
            Order.PROMPT: {"listening": "normal"},
            Order.HOLD: {"listening": "hold"},
            Order.HUSH: {"backchannels": False},
            Order.ACKNOWLEDGE: {"backchannels": True},
            Order.WATCH: {"speak_up": reading.text[:SPEAK_UP_LETTERS]},
            Order.UNWATCH: {"speak_up": None},
            Order.NAMING: {"name": self._name_from(reading)},
            Order.UNNAME: {"name": None},
        }
        if Order.NAMING in orders and reading.name.islower() and not self.manner.name:
            self._unsure_name = changes[Order.NAMING]["name"]
        for order in sorted(orders):
            self.change(**changes.get(order, {}))
        self._predates_hold &= Order.HOLD not in orders  # Whatever is under way came after it.

    def _name_from(self, reading: Sentence) -> str | None:
        """A name that Whisper gave no capital was most likely misheard."""
        heard = reading.name[:NAME_LETTERS]
        if heard.islower():
            return self.manner.name or heard.title()[:NAME_LETTERS]
        return heard or self.manner.name

    def _overhear(self, text: str, situation: Situation, was_named: bool) -> None:
        """Someone who speaks up in its place takes the request off its hands."""
        dialogue = self._dialogue
        is_more_than_a_nod = dialogue.was_interrupted or len(text.split()) > _LONGEST_NOD
        self.must_give_way |= was_named or (situation == Situation.CUT and is_more_than_a_nod)
        dialogue.overhear(text)

    def _end_hold(self) -> None:
        if self.manner.listening == "hold" and not self._predates_hold:
            self.change(listening=self._after_hold)


def _is_only_a_reason(sentences: Sequence[Sentence]) -> bool:
    """Such as "I need to think", which wants no answer."""
    asks = any(Situation.THINKING in reading.addressed for reading in sentences)
    return not asks and 0 < len(_text(sentences).split()) <= _LONGEST_REASON


def _text(sentences: Sequence[Sentence]) -> str:
    return " ".join(reading.text for reading in sentences)
