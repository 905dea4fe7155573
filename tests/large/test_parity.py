import json

import numpy as np
import soundfile
import torch

from duplexlm.cli.main import main
from tests.large import oracle

FRAMES = 30  # two and a half contexts


@torch.no_grad()
def test_the_command_line_reproduces_run_inference(folder, question, tmp_path):
    from moshi.run_inference import InferenceState

    heard = question[: FRAMES * 1920]
    soundfile.write(tmp_path / "in.wav", heard, 24_000, "FLOAT")
    flags = "--temperature 0 --precision exact --device cpu --tail 0.08 --asr tiny".split()  # noqa: SIM905
    assert not main(
        [
            "run",
            str(tmp_path / "in.wav"),
            "-o",
            str(tmp_path / "out.wav"),
            "--model",
            str(folder),
            *flags,
        ]
    )

    lm, info = oracle.read(folder)
    tokenizer = info.get_text_tokenizer()
    state = InferenceState(info, info.get_mimi(), tokenizer, lm, 1, 1.0, "cpu", use_sampling=False)
    ((tokens, expected),) = state.run(torch.tensor(heard)[None, None])
    audio = soundfile.read(tmp_path / "out.wav")[0]
    assert not audio[
        :1920
    ].any()  # Ours keeps the input's clock, on which a reply comes a frame later.
    assert expected.abs().max() > 0.02
    np.testing.assert_allclose(audio[1920:], expected[0].clamp(-1, 1), atol=2e-4)
    events = map(json.loads, next(tmp_path.glob("out*.jsonl")).read_text().splitlines())
    said = [
        e["text"].strip()
        for e, token in zip(list(events)[1:], tokens.tolist(), strict=True)
        if token > 262
    ]
    assert len(said) > 10
    assert said == [
        tokenizer.id_to_piece(token).lstrip("▁") for token in tokens.tolist() if token > 262
    ]
