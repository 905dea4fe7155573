"""A model in training, with its optimisers and moving average, saved so that it resumes exactly."""

import copy
import hashlib
import logging
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Generic, TypeVar

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from duplexlm._errors import DuplexError
from duplexlm._files import atomic

_log = logging.getLogger(__name__)
Module = TypeVar("Module", bound=nn.Module)


class Progress(Generic[Module]):
    """`described` is whatever must be the same for a saved run to be this one."""

    def __init__(
        self, model: Module, optimizers: list[torch.optim.Optimizer], described: object
    ) -> None:
        self.model, self.average, self.step = model, copy.deepcopy(model).eval(), 0
        self._optimizers = optimizers
        self._identity = hashlib.sha256(repr(described).encode()).hexdigest()

    def learn(self, loss: Tensor, learning_rate: float, average_over_steps: int) -> None:
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        self.step += 1
        for optimizer in self._optimizers:
            for group in optimizer.param_groups:
                group["lr"] = learning_rate
            if norm.isfinite():
                optimizer.step()
            optimizer.zero_grad()
        share = max(1 / average_over_steps, 8 / (self.step + 7))
        for mean, weight in zip(self.average.parameters(), self.model.parameters(), strict=True):
            mean.data.lerp_(weight.data, share)

    def run(
        self,
        take_step: Callable[[], dict[str, float]],
        steps: int,
        save_every: int,
        save: Callable[[], None],
    ) -> None:
        totals: Counter[str] = Counter()
        while self.step < steps:
            totals.update({"steps": 1, **take_step()})
            if self.step % save_every == 0 or self.step == steps:
                save()
                count = totals.pop("steps")
                means = "  ".join(f"{name} {total / count:.3f}" for name, total in totals.items())
                _log.info("step %d of %d  %s", self.step, steps, means)
                totals.clear()

    def save(self, path: Path) -> None:
        tensors = {f"lm/{k}": v for k, v in self.model.state_dict().items()}
        tensors |= {f"average/{k}": v for k, v in self.average.state_dict().items()}
        for index, (optimizer, weight) in enumerate(self._weights()):
            tensors |= {f"{index}/{k}": v for k, v in optimizer.state.get(weight, {}).items()}
        with atomic(path) as partial:
            save_file(tensors, partial, {"step": str(self.step), "identity": self._identity})

    def resume(self, path: Path) -> None:
        parts: dict[str, dict[str, Tensor]] = {}
        with safe_open(path, "pt") as file:
            if file.metadata()["identity"] != self._identity:
                raise DuplexError(
                    f"{path.parent}: holds a run with another config or corpus. "
                    "Train into a new folder."
                )
            self.step = int(file.metadata()["step"])
            for key in file.keys():  # noqa: SIM118
                part, name = key.split("/")
                parts.setdefault(part, {})[name] = file.get_tensor(key).clone()
        self.model.load_state_dict(parts["lm"])
        self.average.load_state_dict(parts["average"])
        for index, (optimizer, weight) in enumerate(self._weights()):
            for name, tensor in parts.get(str(index), {}).items():
                optimizer.state[weight][name] = tensor.to(weight.device)

    def _weights(self) -> list[tuple[torch.optim.Optimizer, Tensor]]:
        return [(o, w) for o in self._optimizers for g in o.param_groups for w in g["params"]]
