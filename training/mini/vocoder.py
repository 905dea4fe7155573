"""Kokoro's vocoder as matrix products, which beat its graph on a CPU that has bfloat16."""

import onnx
import torch
import torch.nn.functional as F
from torch import Tensor

_NODES = "/decoder/decoder/generator/"
_WEIGHTS = "decoder.decoder.generator."
INPUTS = ["/decoder/decoder/decode.3/Div_4_output_0", f"{_NODES}Concat_3_output_0"]
_FFT, _HOP = 20, 5
_GAIN = 1.5  # The graph does not divide by the overlap of its windows.
_ROWS = 512  # at a time, so that their taps stay in the processor's cache


class Vocoder:
    def __init__(self, graph: onnx.GraphProto, dtype: torch.dtype) -> None:
        self._dtype = dtype
        stored = {i.name: torch.tensor(onnx.numpy_helper.to_array(i)) for i in graph.initializer}
        self._weights = {name.removeprefix(_WEIGHTS): w for name, w in stored.items()}
        self._kernels: dict[str, tuple[Tensor, Tensor]] = {}  # with their biases
        for node in graph.node:
            if node.op_type.startswith("Conv") and len(node.input) == 3:
                name = node.name.removeprefix(_NODES).rpartition("/")[0]
                self._kernels[name] = stored[node.input[1]], stored[node.input[2]]

    @torch.inference_mode()
    def __call__(self, x: Tensor, source: Tensor, style: Tensor) -> Tensor:
        """The graph's two `INPUTS` [1, D, T], and the style's acoustic half."""
        for stage, (up, down) in enumerate([(10, 6), (6, 1)]):
            heard = F.conv1d(source, *self._kernels[f"noise_convs.{stage}"], down, down // 2)
            x = F.conv_transpose1d(
                F.leaky_relu(x, 0.1), *self._kernels[f"ups.{stage}"], up, up // 2
            )
            x = F.pad(x, (stage, 0), "reflect") + self._block(f"noise_res.{stage}", heard, style)
            blocks = [self._block(f"resblocks.{3 * stage + n}", x, style) for n in range(3)]
            x = (blocks[0] + blocks[1] + blocks[2]) / 3
        level, phase = F.conv1d(F.leaky_relu(x), *self._kernels["conv_post"], 1, 3)[0].chunk(2)
        spectrum = torch.polar(level.exp(), phase.sin())
        return _GAIN * torch.istft(spectrum, _FFT, _HOP, window=torch.hann_window(_FFT))

    def _block(self, name: str, x: Tensor, style: Tensor) -> Tensor:
        x = x[0].T.to(self._dtype).contiguous()  # [T, D]
        for n, dilation in enumerate((1, 3, 5)):
            y = self._conv(f"{name}/convs1.{n}", self._snake(name, f"1.{n}", x, style), dilation)
            x += self._conv(f"{name}/convs2.{n}", self._snake(name, f"2.{n}", y, style), 1)
        return x.float().T[None]

    def _snake(self, block: str, layer: str, x: Tensor, style: Tensor) -> Tensor:
        affine = (self._weights[f"{block}.adain{layer}.fc.{part}"] for part in ("weight", "bias"))
        gain, shift = F.linear(style, *affine).chunk(2)
        alpha = self._weights[f"{block}.alpha{layer}"].flatten()
        x = F.batch_norm(x, None, None, 1 + gain, shift, training=True)
        return x.addcmul_((x * alpha.to(x.dtype)).sin_().square_(), (1 / alpha).to(x.dtype))

    def _conv(self, name: str, x: Tensor, dilation: int) -> Tensor:
        kernel, bias = (tensor.to(x.dtype) for tensor in self._kernels[name])
        reach = kernel.shape[2] // 2 * dilation
        padded = F.pad(x, (0, 0, reach, reach + -len(x) % _ROWS))
        taps = padded.unfold(0, 2 * reach + 1, 1)[..., ::dilation].mT  # [T, taps, D]
        matrix = kernel.permute(2, 1, 0).flatten(0, 1).contiguous()
        parts = [bias.addmm(rows.flatten(1).contiguous(), matrix) for rows in taps.split(_ROWS)]
        return torch.cat(parts)[: len(x)]
