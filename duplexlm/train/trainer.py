"""The one training loop, with a moving average of the weights and a state to resume from."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from duplexlm.train.distributed import local, mean_losses, whole


@dataclass
class Trainer:
    """Steps count from 0. If a step's losses depend on its number alone, a run resumes exactly."""

    model: nn.Module
    optimizers: Sequence[torch.optim.Optimizer]
    losses_at: Callable[[int], dict[str, Tensor]]
    loss_weights: Mapping[str, float] = field(default_factory=dict)  # 1 if not named
    learning_rate_at: Callable[[int], float] | None = None  # None: the caller steps a scheduler
    average_over_steps: int = 1
    largest_norm: float = 1.0

    def __post_init__(self) -> None:
        self.step = self.skipped = 0
        self._weights = [weight for weight in self.model.parameters() if weight.requires_grad]
        averages = self.average_over_steps > 1  # A large model has no room for a second copy.
        self._means = [local(weight.detach()).clone() for weight in self._weights if averages]

    def train(self, steps: int) -> Iterator[dict[str, float]]:
        """Yields each step's losses. A batch whose gradient is not finite changes nothing."""
        while self.step < steps:
            losses = self.losses_at(self.step)
            weighted = [self.loss_weights.get(name, 1) * loss for name, loss in losses.items()]
            torch.stack(weighted).sum().backward()
            norm = whole(nn.utils.clip_grad_norm_(self._weights, self.largest_norm))
            is_finite = bool(norm.isfinite())  # Every process sees the same norm.
            for optimizer in self.optimizers:
                if self.learning_rate_at:
                    for group in optimizer.param_groups:
                        group["lr"] = self.learning_rate_at(self.step)
                if is_finite:
                    optimizer.step()
                optimizer.zero_grad()
            self.step += 1
            self.skipped += not is_finite
            share = max(1 / max(1, self.average_over_steps), 8 / (self.step + 7))
            for mean, weight in zip(self._means if is_finite else (), self._weights, strict=False):
                mean.lerp_(local(weight.detach()), share)
            yield mean_losses(losses)

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """The model has its averaged weights meanwhile."""
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def state(self) -> dict[str, Tensor]:
        """This process's part of the trained weights, their means and the optimisers' state."""
        tensors = {f"{n}/mean": mean for n, mean in enumerate(self._means)}
        for n, (weight, state) in enumerate(self._optimizer_states()):
            for name, tensor in {"weight": weight, **state}.items():
                tensors[f"{n}/{name}"] = local(tensor.detach())
        return {name: tensor.contiguous() for name, tensor in tensors.items()}

    def load_state(self, step: int, tensors: dict[str, Tensor]) -> None:
        """Raises ValueError if they do not fit the model."""
        shapes = {key: t.shape for key, t in tensors.items() if key.endswith(("/weight", "/mean"))}
        if shapes != {key: tensor.shape for key, tensor in self.state().items()}:
            raise ValueError("it does not hold this model's weights")
        self.step, states = step, self._optimizer_states()
        for key, tensor in tensors.items():
            number, name = key.split("/")
            weight, state = states[int(number)]
            if name == "step":
                state[name] = tensor.to(weight.device, copy=True)
            elif name == "mean":
                self._means[int(number)].copy_(tensor)
            elif name == "weight":
                local(weight.detach()).copy_(tensor)
            else:
                local(state.setdefault(name, torch.zeros_like(weight))).copy_(tensor)

    def _swap(self) -> None:
        for mean, weight in zip(self._means, self._weights, strict=False):
            held = local(weight.detach()).clone()
            local(weight.detach()).copy_(mean)
            mean.copy_(held)

    def _optimizer_states(self) -> list[tuple[Tensor, dict[str, Tensor]]]:
        owners = {id(w): o for o in self.optimizers for g in o.param_groups for w in g["params"]}
        return [(weight, owners[id(weight)].state[weight]) for weight in self._weights]
