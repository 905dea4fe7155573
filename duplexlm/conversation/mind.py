"""One conversation's stream through the codec and the model: audio in, decisions out."""

from dataclasses import dataclass

import numpy as np
import torch

from duplexlm._clock import Audio
from duplexlm.codec.mimi import Streaming
from duplexlm.codec.state import State
from duplexlm.conversation.phrase import Sound
from duplexlm.model.checkpoint import Checkpoint
from duplexlm.model.drafts import Move, choose_move, would_delegate
from duplexlm.model.endings import ending_features
from duplexlm.model.lm import Action, Inputs, Status
from duplexlm.model.long_turn import LongTurn
from duplexlm.model.words import Context, word_features


@dataclass(frozen=True)
class Decision:
    action: Action
    delegate: bool
    move: Move  # if it does not delegate
    user_is_speaking: bool


class Mind:
    def __init__(
        self, checkpoint: Checkpoint, encoder: Streaming, patience: float, backchannels: bool
    ) -> None:
        self._lm, self.tokenizer, self._encoder = checkpoint.lm, checkpoint.tokenizer, encoder
        self._codec_state: State | None = None
        self._state = self._lm.new_state(1)
        self._start_threshold = self._lm.config.thresholds.start_at(patience)
        self._backchannels, self._turn = backchannels, LongTurn()
        self._last_guess: tuple[list[int], bool] = [], False

    def would_delegate(self, turn: str, context: Context) -> bool:
        """If these words turn out to be all."""
        if (features := word_features(turn, context)) != self._last_guess[0]:
            self._last_guess = features, would_delegate(self._lm, features)
        return self._last_guess[1]

    @torch.inference_mode()
    def decide(
        self,
        user: Audio,
        agent: Sound,
        action: Action,
        status: Status,
        words: list[int] | None,
        last_words: str,
    ) -> Decision:
        """Read one frame of both voices, and any `words` to respond to, or before this silence."""
        device, status = self._lm.device, self._turn.status(action, status, self._backchannels)
        both = torch.from_numpy(np.stack([agent.audio, user])).to(device)
        (codes, latents), self._codec_state = self._encoder.step(both, self._codec_state)
        tokens = torch.cat([torch.tensor([agent.token], device=device), codes.flatten()])
        inputs = Inputs(
            tokens=tokens[None, None],
            user_latent=latents[1:],
            last_action=torch.tensor([[action]]),
            status=torch.tensor([[status]]),
            words=torch.tensor([words]) if words else None,
            words_at=torch.tensor([[0]]),
            ending=torch.tensor([[ending_features("" if action == Action.SPEAK else last_words)]]),
        )
        outputs = self._lm(inputs.to(device), self._state)
        thresholds = self._lm.config.thresholds
        _, speak, backchannel = outputs.action[0, 0].softmax(-1).tolist()
        if speak > (1 - thresholds.stop if action == Action.SPEAK else self._start_threshold):
            chosen = Action.SPEAK
        elif backchannel > thresholds.backchannel and status == Status.UNACKNOWLEDGED_TURN:
            chosen = Action.BACKCHANNEL
        else:
            chosen = Action.SILENCE
        user_is_speaking = outputs.activity[0, 0, 0].sigmoid().item() > thresholds.user_speech
        self._turn.add(user_is_speaking, action)
        return Decision(
            action=chosen,
            delegate=words is not None and outputs.delegate.sigmoid().item() > thresholds.delegate,
            move=choose_move(self._lm, self.tokenizer, words) if words else Move.PASS,
            user_is_speaking=user_is_speaking,
        )
