import pytest
import torch

from duplexlm.train.muon import Muon


@pytest.mark.parametrize("shape", [(64, 96), (96, 64)])
def test_it_moves_weights_as_pytorchs_does(shape):
    torch.manual_seed(0)
    start = torch.randn(shape)
    ours, theirs = start.clone(), start.clone()
    optimizers = [
        Muon([ours], 0.1, torch.float32),
        torch.optim.Muon([theirs], weight_decay=0.1, momentum=0.9, adjust_lr_fn="match_rms_adamw"),
    ]
    for _ in range(3):
        ours.grad = theirs.grad = torch.randn(shape)
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = 0.1
            optimizer.step()
    assert (ours - theirs).norm() < 0.03 * (theirs - start).norm()
