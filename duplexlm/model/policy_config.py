"""Every number by which a conversation takes turns, as saved in a checkpoint's policy.json."""

import json
from dataclasses import dataclass, field
from pathlib import Path

from duplexlm._checked import Checked
from duplexlm._errors import DuplexError, gist
from duplexlm.model.config import Thresholds

POLICY_FILE, _FORMAT_VERSION = "policy.json", 1


@dataclass(frozen=True, kw_only=True)
class PolicyConfig(Checked):
    """`_s` is seconds, `_p` a probability. docs/policy.md gives the reason for each value."""

    # Calibrated with the heads, and so kept in config.json.
    thresholds: Thresholds = field(default_factory=Thresholds)

    # Taking and keeping the floor
    insist_s: float = 8  # After this the user can stop an urgent warning.
    words_wait_s: float = 0.72  # of quiet, after which it decides without the words
    answer_wait_s: float = 0.8  # An answer that will take longer gets a lead-in.
    filler_after_s: float = 0.88  # Each phrase also ends in up to 0.35 s of silence.
    hold_answer_s: float = 2.4  # at most, for words that may correct the request

    # Cutting the user's audio into utterances
    pre_roll_s: float = 0.64  # The speech head fires after a word has begun.
    shortest_speech_s: float = 0.24  # Whisper invents words for anything briefer.
    recognise_after_s: float = 0.08  # of quiet. If the user goes on, the words are a partial.
    partial_every_s: float = 0.8  # of speech without a pause
    likely_end_s: float = 0.24  # of quiet, before which no utterance ends
    eager_end_s: float = 0.48  # of quiet, which ends an utterance if the next step needs its words
    sure_end_s: float = 1.6  # of quiet, which ends any utterance and lets tools run
    finished_end_s: float = 0.8  # of quiet, which lets tools run after words that read as finished
    unfinished_end_s: float = 2.4  # the same, as unfinished: a tool cannot be taken back
    finished_p: float = 0.7  # for either reading
    long_utterance_s: float = 10  # From here on any pause ends it.
    eager_utterance_s: float = 2.24  # the same, if the next step needs its words

    # Whether a sound is aimed at the microphone
    off_axis_p: float = 0.7  # Ignoring the user is worse than answering someone else.
    surely_near_s: float = 0.64  # of speech, however much else is in the background

    # Whether a sentence is for the agent, or is an order
    addressed_p: float = 0.5
    addressed_alone_p: float = 0.15  # An unanswered turn is worse than an answered aside.
    addressed_on_hold_p: float = 0.4  # The same, but asides are likelier.
    addressed_from_afar_p: float = 0.8  # The sound speaks against it, so the words must be plain.
    addressed_over_reply_p: float = 0.7  # People who talk over it mostly talk to each other.
    addressed_thinking_p: float = 0.7  # It was told not to interrupt.
    order_p: float = 0.55
    patient_order_p: float = 0.8  # A false one delays every answer; a missed one is repeated.
    patient_role_p: float = 0.8
    naming_hint_p: float = 0.2  # It counts only if the rest of an introduction follows.
    renaming_p: float = 0.99  # A false one would leave it deaf to its name.
    longest_nod_words: int = 2  # More than this, from someone else, takes over the request.
    longest_reason_words: int = 10  # for an order, such as "I need to think"

    # Feeding words to a Moshi-shaped model
    own_reply_end_s: float = 1.2  # of padding, after which its own reply is over
    fed_reply_end_s: float = 0.64  # the same, once it is known to have no more words
    longest_stall_s: float = 0.72  # between fed words, before one is forced
    longest_lead_in_s: float = 1.6  # or it would answer by itself
    stopped_s: float = 2  # of silence after `stop`, if nothing steers it

    # Only for `duplexlm.released`
    group_patience_drop: float = 0.5  # The head takes a group's talk for one long turn.
    long_turn_s: float = 7  # The transformer's window cannot tell it that a turn is this long.
    backchannel_after_s: float = 17  # of speech with no sound from the agent
    dictation_hold: float = 0.5  # how much a half-dictated number is read as a request for time
    dictation_pause_s: float = 1.6  # People who dictate seldom pause for longer.
    shortest_profile_s: float = 1.5  # A shorter turn says too little about the user's level.
    longest_profile_s: float = 8  # More adds only time.


def read_policy(folder: Path | None, thresholds: Thresholds) -> PolicyConfig:
    """A checkpoint without the file takes the defaults."""
    if not folder or not (path := folder / POLICY_FILE).exists():
        return PolicyConfig(thresholds=thresholds)
    try:
        values = dict(json.loads(path.read_bytes(), parse_constant=str))
        if values.pop("format_version", 1) > _FORMAT_VERSION:
            raise DuplexError(f"{path}: is in a newer format than this reads. Upgrade duplexlm.")
        return PolicyConfig(thresholds=thresholds, **values)
    except (OSError, ValueError, TypeError) as error:
        raise DuplexError(f"{path}: {gist(error)}. Correct it, or delete it.") from error
