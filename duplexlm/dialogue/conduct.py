"""Keep the ears, the LLM's role and the lookout in step with a conversation's settings. Pure."""

from dataclasses import asdict

from duplexlm._clock import ticks
from duplexlm.dialogue.attention import Attention
from duplexlm.dialogue.ears import Ears
from duplexlm.dialogue.event import Note
from duplexlm.dialogue.lookout import Lookout
from duplexlm.dialogue.manner import Manner
from duplexlm.dialogue.mind import Mind, Stance
from duplexlm.dialogue.phrase import Sound
from duplexlm.dialogue.turns import Turns
from duplexlm.jobs import Cancel, Classify, Command, Job, Result

_LONGEST_INSISTENCE = ticks(8)  # After this the user can stop it again.


class Conduct:
    def __init__(
        self, commands: list[Command], dialogue: Turns, ears: Ears, mind: Mind, manner: Manner
    ) -> None:
        self._commands, self._dialogue, self._ears, self._mind = commands, dialogue, ears, mind
        self.attention = Attention(dialogue, ears, manner)
        self._lookout = Lookout(commands, dialogue.language)
        self._role: str | None = None
        self._reading_role: Classify | None = None
        self._applied = self._reported = manner
        self._insistence = 0

    @property
    def insists(self) -> bool:
        return self._insistence > 0

    @property
    def idle(self) -> bool:
        return not self._lookout.job

    @property
    def stance(self) -> Stance:
        attention = self.attention
        return Stance(
            may_start=attention.may_start,
            is_patient=attention.is_patient,
            insists=self.insists,
            is_in_a_group=bool(attention.manner.name),
        )

    def instruct(self, role: str | None) -> None:
        self._role = role
        self._dialogue.requests.instruct(role, self.attention.manner.name)
        self._commands += [Cancel(self._reading_role)] if self._reading_role else []
        self._reading_role = Classify(role) if role and self._mind.attends else None
        if self._reading_role:
            self._commands.append(self._reading_role)
        else:
            self.attention.follow_role(())
        self._lookout.instruct(self.attention.manner.speak_up, role)

    def receive(self, job: Job, result: Result) -> bool:
        """Returns whether the job was its own."""
        if job is self._lookout.job:
            self._lookout.receive(result)
        elif job is self._reading_role:
            self._reading_role = None
            self.attention.follow_role(result.sentences)
        else:
            return False
        return True

    def listen(self) -> tuple[str, str]:
        """Once a tick. Returns the words that were recognised, and those only overheard."""
        attention, ears, said, overheard = self.attention, self._ears, [], []
        attention.filters = self._mind.takes_floor
        if ears.guess and not attention.is_plain(ears.guess):
            ears.end_utterance()  # before the model takes the floor for nothing
        for utterance in ears.take_utterances():
            its, others = attention.take(utterance)
            said.append(utterance.text)
            overheard += [reading.text for reading in others]
            if its and not others:
                self._mind.know_user(utterance.audio)
            is_background = utterance.sounds_distant and not attention.manner.name
            watched = its if is_background else utterance.sentences
            self._lookout.hear([reading for reading in watched if not reading.orders])
        attention.tick()
        self.apply_settings()
        ears.name = attention.name
        ears.is_eager = attention.needs_words_soon
        self._insistence = max(0, self._insistence - 1) * self._dialogue.has_floor
        return " ".join(said), " ".join(overheard)

    def apply_settings(self) -> None:
        if (manner := self.attention.manner) != self._applied:
            if manner.name != self._applied.name:
                self._dialogue.requests.instruct(self._role, manner.name)
            self._lookout.instruct(manner.speak_up, self._role)
            self._applied = manner

    def give_way(self) -> Sound | None:
        """If it has been told to, or somebody has answered in its place."""
        must, self.attention.must_give_way = self.attention.must_give_way, False
        return self._dialogue.give_way() if must and not self.insists else None

    def speak_up(self) -> Sound | None:
        if not (warning := self._lookout.take_warning()):
            return None
        if self._dialogue.is_replying and not self._ears.busy:  # Nobody is there to cut in on.
            self._dialogue.say(warning)
            return None
        return self.cut_in(warning)

    def cut_in(self, text: str) -> Sound | None:
        self._insistence = _LONGEST_INSISTENCE
        return self._dialogue.cut_in(text)

    def take_changes(self) -> Note | None:
        if self._applied is self._reported:
            return None
        old, self._reported = asdict(self._reported), self._applied
        return {
            key: value for key, value in asdict(self._applied).items() if value != old[key]
        } or None
