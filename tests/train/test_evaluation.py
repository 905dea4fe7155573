"""The closing figures, for models whose decisions are known."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from duplexlm.model.config import Thresholds
from duplexlm.model.streams import Action
from duplexlm.train.evaluation import turn_figures
from duplexlm.train.rollout import UserSide

# Two turns, the first with a pause of six frames, and a backchannel between them.
CALL = "." * 10 + "#" * 15 + "-" * 6 + "#" * 9 + "." * 20 + "b" * 3 + "." * 20 + "#" * 14 + "." * 20


class Scripted:
    """It starts after `waits` quiet frames, and stops after `bears` loud ones."""

    config, device = SimpleNamespace(thresholds=Thresholds()), torch.device("cpu")

    def __init__(self, waits, bears):
        self.waits, self.bears = waits, bears

    def __call__(self, inputs):
        loud = inputs.user_latent[0].tolist()
        if inputs.last_action[0, 0] == Action.SPEAK:
            speaks = [sum(loud[: n + 1]) < self.bears for n in range(len(loud))]
        else:
            speaks = [not any(loud[: n + 1][-self.waits :]) for n in range(len(loud))]
        return SimpleNamespace(action=99.0 * torch.eye(3)[torch.tensor([speaks]).long()])


@pytest.mark.parametrize(
    ("waits", "bears", "wanted"),
    [(8, 5, [2, 0, 640, 2, 1]), (4, 2, [1, 1, 320, 2, 0]), (99, 13, [0, 0, None, 0, 1])],
)
def test_each_case_is_counted(waits, bears, wanted):
    flags = [np.array([c in marks for c in CALL]) for marks in ("#b", "#-", "b", "", "", "")]
    recording = SimpleNamespace(
        prepared=SimpleNamespace(user_side=lambda: UserSide(*flags)),
        readings=lambda: None,
        heard=lambda frames: (torch.zeros(len(frames), 8), torch.tensor(flags[0][frames])),
    )
    agent = SimpleNamespace(speech=np.zeros((5, 9)), silence=np.zeros((5, 9)))
    figures = turn_figures(Scripted(waits, bears), [recording], agent)
    assert [figures[name] for name in ("turns", "barge-ins", "backchannels")] == [2, 2, 1]
    names = "clean turns", "turns cut into", "median gap, ms", "barge-ins stopped for"
    assert [figures.get(name) for name in (*names, "backchannels talked through")] == wanted
