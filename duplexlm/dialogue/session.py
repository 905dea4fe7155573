"""One conversation's tick: observe, let the networks predict, act on the policy, and report."""

import copy
import logging
import threading
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import lru_cache
from typing import Any

from duplexlm._clock import TICK_S, Audio, ticks
from duplexlm._echo import EchoCanceller
from duplexlm._errors import DuplexError
from duplexlm.dialogue.addressing import AddresseeFilter, Owed
from duplexlm.dialogue.dialogue import Dialogue
from duplexlm.dialogue.event import Event
from duplexlm.dialogue.phrase import Sound
from duplexlm.dialogue.policy import Command, TurnPolicy, TurnState
from duplexlm.dialogue.segmenter import UtteranceSegmenter
from duplexlm.dialogue.settings import TurnSettings
from duplexlm.dialogue.speak_up import SpeakUpCheck
from duplexlm.jobs import Ask, Call, Classify, Job, Prime, Render, Result, Transcribe
from duplexlm.llm.router import JobRouter
from duplexlm.model.features import WordFeatures, ending_features, word_features
from duplexlm.model.listener import Listener
from duplexlm.model.streams import Action, Status
from duplexlm.released.turns import ReleasedTurns
from duplexlm.runtime.backend import Backend, Observation, Prediction, Slot, Voiced
from duplexlm.worker.mailbox import Mailbox
from duplexlm.worker.process import CRASHED

_log = logging.getLogger(__name__)
_FOREIGN = (
    "Those words were hard to make out, and may be wrong. For an accent, try --asr small. "
    "For German, use --model mini-de; `duplexlm finetune` teaches other languages."
)
_ACTION_NAMES: dict[Action, Any] = {action: action.name.lower() for action in Action}


def tick(
    backend: Backend, frames: Mapping["Session", Audio]
) -> dict["Session", tuple[Audio, Event]]:
    """Step any set of conversations through the networks as one batch.

    A phrase's next frame sounds whatever the model decides, since a stop fades it out. So that
    frame is made while the model listens. A frame that was not foreseen is made after.
    """
    with ExitStack() as stack:
        for session in sorted(frames, key=id):  # One order, so that threads cannot deadlock.
            stack.enter_context(session.stepping)
        observations = [session.observe(frame) for session, frame in frames.items()]
        expected = _plans({session: session.dialogue.upcoming for session in frames})
        begun = backend.begin_speaking(expected)
        try:
            predictions = backend.listen(observations)
        finally:
            made = begun.result()
        steps = zip(frames, observations, predictions, strict=True)
        sounds = {session: session.act(seen, predicted) for session, seen, predicted in steps}
        plans = _plans(sounds)
        for slot in made.keys() - {s for s, plan in plans.items() if plan is expected.get(s)}:
            backend.hush(slot)
            del made[slot]
        made |= backend.speak({slot: plan for slot, plan in plans.items() if slot not in made})
        return {s: s.report(_voiced(backend, s.slot, sound, made)) for s, sound in sounds.items()}


class Session:
    """Its parts are pure. Each lists the `jobs` that it waits for, and the mailbox runs those."""

    def __init__(
        self,
        listener: Listener,
        policy: TurnPolicy,
        dialogue: Dialogue,
        has_classifier: bool,
        router: JobRouter,
        mailbox: Mailbox,
        settings: TurnSettings,
        guesses: bool = True,
        released: ReleasedTurns | None = None,
    ) -> None:
        self.slot, self.policy, self.dialogue, self.router = Slot(), policy, dialogue, router
        self.segmenter = UtteranceSegmenter(policy.config, makes_partials=not mailbox.is_simulated)
        self.addressing = AddresseeFilter(dialogue, self.segmenter, settings, policy.config)
        self.echo: EchoCanceller | None = None
        self.orders: deque[Callable[[], Sound | None]] = deque()  # from any thread
        self.stepping, self.changing = threading.Lock(), threading.Lock()
        self.user_is_speaking, self._guesses = False, guesses
        self._listener, self._has_classifier, self._mailbox = listener, has_classifier, mailbox
        self._released = released
        self._speak_up = SpeakUpCheck(dialogue.language)
        self._would_delegate = lru_cache(1)(
            lambda *words: listener.would_delegate(word_features(*words))
        )
        self._may_warn_of_language = dialogue.language == "en"
        self._role: str | None = None
        self._role_job: Classify | None = None
        self._applied = self._reported = settings
        self._sound, self._event = Sound(), Event(time=0)
        self._errors: list[str] = []
        self._speakers_so_far: set[str] = set()
        self._ticks, self._insistence, self._crashes = 0, 0, router.services.worker.crashes
        self.check(settings)
        self.addressing.can_speak_up = self._can_speak_up

    def open(self, role: str | None, greeting: str) -> None:
        """Wait, off the clock, for what the first tick needs."""
        self.instruct(role)
        self.dialogue.say(greeting)
        for _ in range(2):  # The role may hold settings, which bring jobs of their own.
            self._mailbox.keep_open(self.jobs, self._now)
            results = self._mailbox.finish_all()
            for job, result in results:
                if isinstance(job, Prime) and result.error:
                    raise DuplexError(result.error)
            self._receive(results)
            self._apply_settings()

    def close(self) -> None:
        self._mailbox.keep_open((), self._now)

    def observe(self, frame: Audio) -> Observation:
        dialogue, segmenter = self.dialogue, self.segmenter
        self._ticks += 1
        results = self._mailbox.collect(self._now)  # It may wait for a tool that reads history.
        with self.changing:
            words_so_far = segmenter.words_so_far
            self._receive(results)
            partial = segmenter.words_so_far * (segmenter.words_so_far != words_so_far)
            self._event = Event(time=round(self._now, 2), user_partial=partial)
            self._take_utterances()
            self._insistence = max(0, self._insistence - 1) * dialogue.has_floor
            overlaps_count = self.policy.takes_floor and not self._insistence
            pending = dialogue.words_to_consider(segmenter.recognising, overlaps_count)
            words = word_features(*pending, dialogue.meaning_with("")) if pending else None
        last = None if dialogue.has_floor else segmenter.last
        reading = last.completion if last else ()
        seen = Observation(
            slot=self.slot,
            user=self.echo.clean(frame, self._sound.audio) if self.echo else frame,
            agent=self._sound.audio,
            agent_codes=self._sound.codes,
            token=self._sound.token,
            action=dialogue.action,
            status=self.addressing.status,
            words=words,
            ending=ending_features(last.text if last and not reading else ""),
            reading=reading,
        )
        if self._released:
            return self._released.told(seen, segmenter.quiet_s, self.settings.wants_backchannels)
        return seen

    def act(self, observation: Observation, prediction: Prediction) -> Sound:
        """The agent's next frame, or the plan for it."""
        dialogue, segmenter = self.dialogue, self.segmenter
        if self._released:
            prediction = self._released.predicted(observation, prediction)
        with self.changing:
            must_give_way = self.addressing.owed == Owed.THE_FLOOR and not self._insistence
            fadings = [dialogue.give_way() if must_give_way else None]
            state = self._state(observation.words)
            command = self.policy.decide(observation, prediction, state)
            self.addressing.gave_way()
            self.user_is_speaking = self.policy.hears_speech(prediction)
            overlapping = observation.action == Action.SPEAK
            is_far = self.policy.hears_aside(prediction, self.settings)
            segmenter.hear(observation.user, self.user_is_speaking, overlapping, is_far)
            fadings += [self._carry_out(command, state), self._warn()]
            if ended := self.router.timers.due(self._now):
                dialogue.say(" ".join(ended))
            while self.orders:
                fadings.append(self.orders.popleft()())
            user_has_more = segmenter.busy and not segmenter.is_far
            sound = next(filter(None, fadings), None) or dialogue.play(user_has_more)
            self._manage_requests()
            jobs = self.jobs
        self._mailbox.keep_open(jobs, self._now)
        return sound

    def report(self, sound: Sound) -> tuple[Audio, Event]:
        dialogue = self.dialogue
        with self.changing:
            sound = self._sound = dialogue.settle(sound)
        notes, crashes = dialogue.requests.take_notes(), self.router.services.worker.crashes
        errors = [*[CRASHED] * (crashes > self._crashes), *self._errors, *notes.errors]
        errors += self.router.take_errors()
        if error := " ".join(dict.fromkeys(errors)):
            _log.warning("%s", error)
        interruption, dialogue.interruption = dialogue.interruption, None
        changes = self._applied.changes_since(self._reported)
        self._crashes, self._reported = crashes, self._applied
        return sound.audio.copy(), replace(
            self._event,
            action=_ACTION_NAMES[dialogue.action],
            text=self._spaced("agent", " ".join(sound.words)) or self._first_unspaced(sound.piece),
            error=error or None,
            source=sound.source if sound.words or sound.piece else None,
            requests=copy.deepcopy(tuple(notes.requests)),
            tool_calls=tuple(notes.tool_calls),
            interruption=interruption,
            settings=changes or None,
        )

    def instruct(self, role: str | None) -> None:
        self._role = role
        self.dialogue.requests.instruct(role, self.settings.name)
        self._role_job = Classify(role) if role and self._has_classifier else None
        if not self._role_job:
            self.addressing.follow_role(())
        self._speak_up.instruct(self.settings.speak_up, role)

    def cut_in(self, text: str) -> Sound | None:
        self._insistence = ticks(self.policy.config.insist_s)
        return self.dialogue.cut_in(text)

    def check(self, settings: TurnSettings) -> None:
        """Raises the reason if this model cannot keep to them."""
        if settings.name and not self._has_classifier:
            raise DuplexError(
                "this model has no addressee classifier, so it cannot tell who is spoken to. "
                "Leave out the name, or use `mini`."
            )
        if (settings.speak_up or settings.listening != "normal") and not self.policy.steers:
            raise DuplexError("this model takes no orders about its turns. Add --floor mini.")
        if settings.speak_up and not self._can_speak_up:
            raise DuplexError(
                "speaking up needs an LLM to judge what is said. Give --llm a model or a URL."
            )

    @property
    def settings(self) -> TurnSettings:
        return self.addressing.settings

    @property
    def idle(self) -> bool:
        busy = self.orders or self.dialogue.requests.tools_are_running or self._speak_up.job
        return self.dialogue.action == Action.SILENCE and self.segmenter.idle and not busy

    @property
    def jobs(self) -> list[Job]:
        own = filter(None, (self._role_job, self._speak_up.job))
        return [*self.segmenter.jobs, *self.dialogue.jobs, *own]

    @property
    def _now(self) -> float:
        return self._ticks * TICK_S

    @property
    def _can_speak_up(self) -> bool:
        """Its checks are requests that nobody asked for, as guesses are."""
        return self.router.takes_guesses and self.router.services.can_judge

    def _receive(self, results: list[tuple[Job, Result]]) -> None:
        self._errors = []
        for job, result in results:
            if job is self._speak_up.job:
                self._speak_up.receive(result)
            elif job is self._role_job:
                self.addressing.follow_role(result.sentences)
            elif isinstance(job, Transcribe):
                self.segmenter.receive(job, result)
            elif isinstance(job, Render):
                self.dialogue.receive(job, result)
            elif isinstance(job, Ask | Call):
                self.dialogue.requests.receive(job, result)
                continue  # Requests note their own errors.
            self._errors += [result.error] if result.error else []
        self.dialogue.advance()

    def _take_utterances(self) -> None:
        addressing, segmenter, said, overheard = self.addressing, self.segmenter, [], []
        addressing.can_speak_up, addressing.filters = self._can_speak_up, self.policy.takes_floor
        if segmenter.guess and not addressing.is_plain(segmenter.guess):
            segmenter.end_utterance()  # before the model takes the floor for nothing
        for utterance in segmenter.take_utterances():
            its, others = addressing.take(utterance)
            said.append(utterance.text)
            if utterance.may_be_foreign and self._may_warn_of_language:
                self._may_warn_of_language = False
                logging.getLogger("duplexlm").warning(_FOREIGN)
            overheard += [sentence.text for sentence in others]
            if its and not others and self._released:
                self._released.add_turn(utterance.audio)
            is_background = utterance.is_far and not self.settings.name
            watched = its if is_background else utterance.sentences
            self._speak_up.hear([sentence for sentence in watched if not sentence.orders])
        addressing.tick()
        self._apply_settings()
        segmenter.name, segmenter.is_eager = addressing.name, addressing.needs_words_soon
        agent, user = self.dialogue.history.latest_exchange
        segmenter.exchange = agent, f"{user} {self.dialogue.turn_with('')[0]}"
        user_text = self._spaced("user", " ".join(said))
        self._event = replace(self._event, user_text=user_text, overheard=" ".join(overheard))

    def _apply_settings(self) -> None:
        if (settings := self.settings).name != self._applied.name:
            self.dialogue.requests.instruct(self._role, settings.name)
        if settings != self._applied:
            self._speak_up.instruct(settings.speak_up, self._role)
            self._applied = settings

    def _state(self, words: WordFeatures | None = None) -> TurnState:
        dialogue = self.dialogue
        has_asked = dialogue.has_asked
        return TurnState(
            settings=self.settings,
            action=dialogue.action,
            has_more_to_say=dialogue.status == Status.REPLYING,
            was_interrupted=dialogue.was_interrupted,
            insists=self._insistence > 0,
            has_user_words=dialogue.has_words,
            move=self._listener.choose_move(words) if words else None,
            awaits_answer=dialogue.awaits_answer,
            awaits_words=self.segmenter.awaits_words and (dialogue.answers_first or has_asked),
            has_role=dialogue.answers_first
            and bool(self._role or self.router.schemas or self.router.clients_tools),
            has_asked=dialogue.answers_first and has_asked,
            owed=self.addressing.owed,
            user_is_busy=self.segmenter.busy,
            utterance_is_far=self.segmenter.is_far,
        )

    def _carry_out(self, command: Command, state: TurnState) -> Sound | None:
        """Returns the frame that fades out, if the command cuts the agent short."""
        dialogue = self.dialogue
        if command == Command.YIELD:
            return dialogue.yield_floor()
        if command == Command.START:
            self.segmenter.end_utterance()
            is_late = self.segmenter.recognising and self.segmenter.words_are_overdue
            opens = is_late or state.owed == Owed.A_NOD or not dialogue.answers_first
            dialogue.take_floor(self.segmenter.recognising, opens)
        elif command == Command.BACKCHANNEL:
            dialogue.backchannel()
        elif state.move is not None:
            self._event = replace(self._event, delegate=command == Command.DELEGATE)
            return dialogue.respond(state.move, self._event.delegate)
        return None

    def _warn(self) -> Sound | None:
        if not (warning := self._speak_up.take_warning()):
            return None
        if self.dialogue.is_replying and not self.segmenter.busy:  # Nobody is there to cut in on.
            self.dialogue.say(warning)
            if self.dialogue.awaits_answer:  # The warning is next, and must not be lost to a stop.
                self._insistence = ticks(self.policy.config.insist_s)
            return None
        return self.cut_in(warning)

    def _manage_requests(self) -> None:
        dialogue, segmenter = self.dialogue, self.segmenter
        if not dialogue.has_floor and self._guesses and self.router.takes_guesses:
            more, meaning = (guess.text, guess.meaning) if (guess := segmenter.guess) else ("", ())
            turn, context = dialogue.turn_with(more)
            is_due = bool(segmenter.last_words) and self.settings.listening != "hold"
            if is_due and not self._role:
                is_due = self._would_delegate(turn, context, dialogue.meaning_with(more, meaning))
            dialogue.requests.guess(turn if is_due else "")
        if self.idle and not dialogue.was_interrupted and dialogue.history.make_room():
            dialogue.requests.prime()  # now, while nobody is waiting
        dialogue.hurry()
        dialogue.requests.tick(may_call_tools=dialogue.is_replying and segmenter.surely_over)
        dialogue.advance()

    def _spaced(self, speaker: str, text: str) -> str:
        if not text:
            return ""
        space = " " if speaker in self._speakers_so_far else ""
        self._speakers_so_far.add(speaker)
        return space + text

    def _first_unspaced(self, piece: str) -> str:
        return piece if "agent" in self._speakers_so_far else self._spaced("agent", piece.lstrip())


def _plans(sounds: Mapping[Session, Sound]) -> dict[Slot, Any]:
    return {session.slot: s.plan for session, s in sounds.items() if s.plan is not None}


def _voiced(backend: Backend, slot: Slot, sound: Sound, made: Voiced) -> Sound:
    if slot in made:
        sound = replace(sound, audio=made[slot][0], codes=made[slot][1], tokens=made[slot][2])
    if slot not in made or sound.fades_out:
        backend.hush(slot)
    return sound if sound.gain is None else replace(sound, audio=sound.audio * sound.gain)
