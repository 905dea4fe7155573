"""Have the teacher read the voice suite's texts, and keep their Mimi codes with the bench."""

import argparse
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from tqdm import tqdm

from duplexlm._clock import FRAME_SAMPLES
from duplexlm._files import atomic
from duplexlm.bench.voices.suite import TEACHER_CODES, read_texts
from duplexlm.codec.weights import load_encoder
from training.mini.readings import as_spoken
from training.mini.teacher import Teacher


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pack", type=Path)
    parser.add_argument("--bfloat16", action="store_true", help="on processors that have it")
    args = parser.parse_args()

    teacher, encoder, codes = Teacher(args.pack, args.bfloat16), load_encoder(), {}
    for _, text in tqdm(read_texts()):
        audio = torch.from_numpy(teacher.say(as_spoken(text))[0])
        (encoded, _), _ = encoder.step(F.pad(audio, (0, -len(audio) % FRAME_SAMPLES))[None])
        codes[text] = encoded[0].short()
    with atomic(TEACHER_CODES) as partial:
        save_file(codes, partial)


if __name__ == "__main__":
    main()
