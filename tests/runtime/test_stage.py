import logging
import random

import pytest
import torch

from duplexlm.model.transformer import Gating
from duplexlm.runtime.pool import Pool, Stream
from duplexlm.runtime.stage import Accelerator, Stage

CPU = torch.device("cpu")


def running_total(inputs, state):
    state[0] += inputs[0]
    return [state[0].clone()]


def record_on_cpu(call):
    """Like a CUDA graph, it replays on the tensors that it was recorded with."""
    outputs = [torch.empty_like(call.args[0][0])]
    return lambda: outputs[0].copy_(call()[0]), outputs


def refuse(call):
    raise RuntimeError("operation not permitted when stream is capturing")


@pytest.mark.parametrize("record", [None, record_on_cpu, refuse])
@pytest.mark.parametrize("seed", range(5))
def test_streams_keep_their_own_state_however_they_come_and_go(seed, record, caplog):
    rng, accelerator = random.Random(seed), record and Accelerator(CPU, record)
    stage = Stage(running_total, [torch.full((1, 1), 100)], accelerator, capacity=2)
    totals = {Stream(): 100 for _ in range(7)}
    for _ in range(200):
        streams = rng.sample(list(totals), rng.randint(1, 7))
        amounts = [rng.randrange(9) for _ in streams]
        (sums,) = stage(streams, torch.tensor(amounts)[:, None])
        for stream, amount in zip(streams, amounts, strict=True):
            totals[stream] += amount
        assert sums.flatten().tolist() == [totals[stream] for stream in streams]
        if rng.random() < 0.3:
            stage.release(leaver := rng.choice(streams))
            totals[leaver] = 100
    assert len(caplog.records) == (record is refuse)


def test_a_steady_batch_and_a_lone_stream_are_never_copied(monkeypatch):
    pool, streams = Pool([torch.zeros(1, 3)], capacity=4), [Stream() for _ in range(4)]
    first = pool.take(streams)[1][0]
    monkeypatch.setattr(pool, "_move", None)
    assert pool.take(streams[::-1])[1][0].data_ptr() == first.data_ptr()
    assert pool.take(streams[2:3])[1][0].data_ptr() == first[2].data_ptr()


def test_a_forgotten_stream_gives_up_its_row():
    pool = Pool([torch.zeros(1)], capacity=1)
    assert len({pool.take([Stream()])[1][0].data_ptr() for _ in range(5)}) == 1


def test_without_a_compiler_it_goes_on_with_one_notice(monkeypatch, caplog):
    monkeypatch.setattr(torch, "compile", lambda *_, **__: refuse)
    accelerator, layer, results = Accelerator(CPU, record_on_cpu), torch.nn.ReLU(), []
    with caplog.at_level(logging.INFO):
        for _ in range(2):
            accelerator.compile([layer], lambda: results.append(layer(torch.tensor(-1.0)).item()))
    assert results == [0, 0]
    assert ["without compilation" in record.message for record in caplog.records] == [True]


def test_layers_of_many_shapes_are_all_compiled(monkeypatch):
    """A 7B model with 8-bit weights has more kinds of matrix than PyTorch compiles by default."""
    graphs, compile = [], torch.compile
    backend = lambda graph, _: graphs.append(graph) or graph  # noqa: E731
    monkeypatch.setattr(
        torch, "compile", lambda f, **options: compile(f, backend=backend, **options)
    )
    layers = [Gating(2, hidden) for hidden in range(2, 12)]
    accelerator = Accelerator(CPU, record_on_cpu)
    accelerator.compile(layers, lambda: [layer(torch.ones(1, 2)) for layer in layers])
    assert (len(graphs), accelerator.failed) == (len(layers), set())
