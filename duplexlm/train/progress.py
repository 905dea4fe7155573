"""A model in training, with its optimisers and moving average, saved so that it resumes exactly."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from duplexlm._errors import DuplexError, gist
from duplexlm._files import atomic
from duplexlm.train.team import Team, local, whole


class Progress:
    """Its files begin with `stem`. If the model is sharded, each of `team` keeps its own."""

    def __init__(
        self,
        model: nn.Module,
        optimizers: list[torch.optim.Optimizer],
        average_over_steps: int,
        stem: Path,
        team: Team,
        is_sharded: bool = False,
    ) -> None:
        self.step = self.skipped = 0
        self._optimizers, self._over_steps, self._stem = optimizers, average_over_steps, stem
        self._team, self._parts = team, team.size if is_sharded else 1
        self._weights = [weight for weight in model.parameters() if weight.requires_grad]
        # A large model has no room for a second copy.
        self._means = [local(w.detach()).clone() for w in self._weights if average_over_steps > 1]

    def learn(self, loss: Tensor, learning_rate: float) -> None:
        loss.backward()
        norm = whole(torch.nn.utils.clip_grad_norm_(self._weights, 1.0))
        self.step += 1
        is_sound = bool(norm.isfinite())  # Every process sees the same norm.
        self.skipped += not is_sound
        for optimizer in self._optimizers:
            for group in optimizer.param_groups:
                group["lr"] = learning_rate
            if is_sound:
                optimizer.step()
            optimizer.zero_grad()
        share = max(1 / max(1, self._over_steps), 8 / (self.step + 7))
        for mean, weight in zip(self._means if is_sound else (), self._weights, strict=False):
            mean.lerp_(local(weight.detach()), share)

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """The model has its averaged weights meanwhile."""
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def run(
        self,
        take_step: Callable[[], None],
        steps: int,
        save_every: int,
        publish: Callable[[], None],
    ) -> None:
        """From the last save, if there is one. `publish` writes the model as it then stands."""
        self._resume()
        while self.step < steps:
            take_step()
            if self.step % save_every == 0 or self.step == steps:
                with self.averaged():
                    publish()
            if self.step % save_every == 0 and self.step < steps:
                self._save()

    def _swap(self) -> None:
        for mean, weight in zip(self._means, self._weights, strict=False):
            held = local(weight.detach()).clone()
            local(weight.detach()).copy_(mean)
            mean.copy_(held)

    def _path(self, step: int, part: int) -> Path:
        return self._stem.with_name(f"{self._stem.name}-{step}-{part}-of-{self._parts}.safetensors")

    def _saved(self) -> list[Path]:
        return list(self._stem.parent.glob(f"{self._stem.name}-*.safetensors"))

    def _save(self) -> None:
        tensors = {f"{n}/mean": mean for n, mean in enumerate(self._means)}
        for n, (weight, state) in enumerate(self._states()):
            tensors |= {
                f"{n}/{k}": local(v.detach()) for k, v in {"weight": weight, **state}.items()
            }
        if self._team.rank < self._parts:
            with atomic(self._path(self.step, self._team.rank)) as partial:
                save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, partial)
        self._team.wait()  # The last save goes only when every part of this one is there.
        current = [self._path(self.step, part) for part in range(self._parts)]
        for path in self._saved() if self._team.leads else ():
            if path not in current:
                path.unlink()

    def _resume(self) -> None:
        names = [re.search(r"-(\d+)-\d+-of-(\d+)$", path.stem) for path in self._saved()]
        if other := {int(name[2]) for name in names if name} - {self._parts}:
            raise DuplexError(
                f"{self._stem.parent}: was saved in {other.pop()} part(s). Resume it with that "
                "many processes, and with --fsdp only if it is more than one."
            )
        steps = [int(name[1]) for name in names if name]
        self.step = max((step for step in steps if steps.count(step) == self._parts), default=0)
        self._team.wait()
        if not self.step:
            return
        path = self._path(self.step, self._team.rank % self._parts)
        try:
            saved = load_file(path)
        except (OSError, SafetensorError) as error:
            raise DuplexError(
                f"{path}: damaged ({gist(error)}). Delete it to start over."
            ) from error
        states = list(self._states())
        for key, tensor in saved.items():
            number, name = key.split("/")
            weight, state = states[int(number)]
            if name == "step":
                state[name] = tensor.to(weight.device, copy=True)
            elif name == "mean":
                self._means[int(number)].copy_(tensor)
            else:
                target = (
                    weight if name == "weight" else state.setdefault(name, torch.zeros_like(weight))
                )
                local(target.detach()).copy_(tensor)

    def _states(self) -> Iterator[tuple[Tensor, dict[str, Tensor]]]:
        owners = {id(w): o for o in self._optimizers for g in o.param_groups for w in g["params"]}
        return ((weight, owners[id(weight)].state[weight]) for weight in self._weights)
