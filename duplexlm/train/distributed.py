"""The processes of a run: one, or those that torchrun started, under DDP or FSDP2."""

import os
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn

from duplexlm._device import choose_device
from duplexlm.model.lm import DuplexLM
from duplexlm.model.transformer import Layer

Item = TypeVar("Item")
_LONGEST_WAIT = timedelta(hours=24)  # for another process's share of the preparation


class World:
    def __init__(self, device: str) -> None:
        self.rank, self.size = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
        self.is_main, self.device = self.rank == 0, choose_device(device)
        self.devices = [self.device]  # that this process may prepare on
        if self.device == torch.device("cuda") and self.size == 1:
            self.devices = [torch.device("cuda", n) for n in range(torch.cuda.device_count())]
        if self.size > 1:
            if self.device.type == "cuda":
                self.device = self.devices[0] = choose_device(f"cuda:{os.environ['LOCAL_RANK']}")
                torch.cuda.set_device(self.device)
            backend = "cpu:gloo" + ",cuda:nccl" * (self.device.type == "cuda")
            dist.init_process_group(backend, timeout=_LONGEST_WAIT)

    def share(self, items: Sequence[Item]) -> Sequence[Item]:
        return items[self.rank :: self.size]

    def gather(self, share: list[Item]) -> list[Item]:
        """Every process's share, in the order that `share` took them from."""
        if self.size == 1:
            return share
        shares: list[Any] = [None] * self.size
        dist.all_gather_object(shares, share)  # Only this run's own processes are in the group.
        return [shares[n % self.size][n // self.size] for n in range(sum(map(len, shares)))]

    def barrier(self) -> None:
        if self.size > 1:
            dist.all_reduce(torch.zeros(1))

    def close(self) -> None:
        if self.size > 1:
            dist.destroy_process_group()
        self.size = 1


def mean_of_all(value: Tensor) -> Tensor:
    """Over the processes. No gradient flows through it."""
    if not dist.is_initialized():
        return value.detach()
    dist.all_reduce(total := value.detach().float().clone())
    return total / dist.get_world_size()


def mean_losses(losses: dict[str, Tensor]) -> dict[str, float]:
    return dict(zip(losses, mean_of_all(torch.stack(list(losses.values()))).tolist(), strict=True))


def local(tensor: Tensor) -> Tensor:
    """This process's part of a tensor, which FSDP may have sharded."""
    return tensor.to_local() if hasattr(tensor, "to_local") else tensor


def whole(tensor: Tensor) -> Tensor:
    """Every process must ask at the same time."""
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor


class _Root(nn.Module):
    """DDP and FSDP watch one `forward`, so all of a step's uses of the model happen inside it."""

    def __init__(self, lm: DuplexLM) -> None:
        super().__init__()
        self.lm = lm

    def forward(self, work: Callable[[DuplexLM], Any]) -> Any:
        return work(self.lm)


class ParallelModel:
    """A model on the world's devices. It holds what it trains in float32."""

    def __init__(self, lm: DuplexLM, world: World, shards: bool, bfloat16: bool) -> None:
        self._root, self.is_sharded = _Root(lm), shards and world.size > 1
        self._autocast = torch.autocast(world.device.type, torch.bfloat16, enabled=bfloat16)
        self._trained: nn.Module = self._root
        if self.is_sharded:
            self._shard(world, bfloat16)
            return
        _widen(lm.to(world.device))
        if world.size > 1:
            self._trained = nn.parallel.DistributedDataParallel(
                self._root, broadcast_buffers=False, find_unused_parameters=True
            )

    def train(self, work: Callable[[DuplexLM], Item]) -> Item:
        with self._autocast:
            return self._trained(work)

    @torch.no_grad()
    def evaluate(self, work: Callable[[DuplexLM], Item]) -> Item:
        with self._autocast:
            result = self._root(work)
        for module in self._root.modules() if self.is_sharded else ():
            getattr(module, "reshard", lambda: None)()
        return result

    def _shard(self, world: World, bfloat16: bool) -> None:
        """A layer at a time, so that no process ever holds the whole model in float32."""
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

        mesh = init_device_mesh(world.device.type, (world.size,))
        dtype = torch.bfloat16 if bfloat16 else None
        policy = MixedPrecisionPolicy(dtype, torch.float32, cast_forward_inputs=False)
        for layer in [module for module in self._root.modules() if isinstance(module, Layer)]:
            fully_shard(_widen(layer), mesh=mesh, mp_policy=policy)
        fully_shard(_widen(self._root), mesh=mesh)


def _widen(module: nn.Module) -> nn.Module:
    for weight in module.parameters():
        if weight.requires_grad and weight.dtype != torch.float32:
            weight.data = weight.data.float()
    return module
