"""GPUs are stood in for. These check what is chosen and what is said."""

import pytest
import torch

from duplexlm import DuplexError, _device
from duplexlm._device import choose_device, fitting_in_memory, free_bytes, has_bfloat16
from duplexlm.asr.whisper import Whisper

CPU = torch.device("cpu")


def test_a_gpu_without_kernels_is_passed_over_or_refused(monkeypatch, caplog):
    def no_kernel(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", no_kernel)
    assert choose_device("auto") == CPU
    assert "no kernel image" in caplog.text
    with pytest.raises(DuplexError, match=r"cannot run on 'cuda:0'.*--device cpu"):
        choose_device("cuda:0")


def test_mps_is_used_only_when_named(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert [choose_device(name).type for name in ("auto", "mps")] == ["cpu", "mps"]


def test_bfloat16_is_asked_of_the_gpu_in_use(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda d: [(7, 5), (8, 0)][d.index])
    assert [has_bfloat16(torch.device("cuda", n)) for n in (0, 1)] == [False, True]


@pytest.mark.parametrize(("limit", "is_limited"), [("1000\n", True), ("max\n", False)])
def test_a_containers_limit_counts(tmp_path, monkeypatch, limit, is_limited):
    monkeypatch.setattr(_device, "_CGROUP", tmp_path)
    (tmp_path / "memory.max").write_text(limit)
    (tmp_path / "memory.stat").write_text("anon 300\nfile 600\n")
    assert (free_bytes(CPU) == 700) == is_limited


def test_a_model_that_cannot_fit_names_its_size_and_a_smaller_one(monkeypatch):
    monkeypatch.setattr(_device, "free_bytes", lambda _: 1e8)
    with pytest.raises(DuplexError, match=r"whisper-base: .* 0.3 GB, and cpu has 0.1 GB.*--asr"):
        Whisper("base", "en", CPU)


def test_so_does_one_whose_allocation_fails():
    with pytest.raises(DuplexError, match=r"big: out of memory.*Try less"):  # noqa: SIM117
        with fitting_in_memory("big", 1e6, CPU, "Try less."):
            torch.empty(2**60, dtype=torch.uint8)
    with pytest.raises(RuntimeError, match="size"), fitting_in_memory("big", 1e6, CPU, ""):
        torch.ones(2) + torch.ones(3)
