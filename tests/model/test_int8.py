import pytest
import torch
from torch import nn

from duplexlm.model.int8 import round_to_int8

pytestmark = pytest.mark.skipif(
    torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"), reason="needs an x86 CPU"
)


@pytest.mark.parametrize("tokens", [1, 7])
@torch.no_grad()
def test_rounding_keeps_the_output_despite_an_outlier_in_the_input(tokens):
    torch.manual_seed(0)
    inner = nn.Sequential(nn.Linear(64, 45, bias=False))
    model = nn.Sequential(nn.Linear(96, 64), inner, nn.Linear(45, 8))
    model[0].weight[:, 0] = model[0].weight[3] = 0
    x = torch.randn(1, tokens, 96)
    x[..., 0] = 1000
    expected, weight = model(x), inner[0].weight

    round_to_int8(model)

    assert [type(layer) is nn.Linear for layer in (model[0], inner[0], model[2])] == [0, 0, 1]
    assert (model(x) - expected).norm() < 0.02 * expected.norm()
    torch.testing.assert_close(inner[0].weight, weight, atol=1e-3, rtol=0)
