"""A CUDA model among its host's streams, threads and graphs. test_cuda_driver.py checks the same without a GPU."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.export import Dim, export

import ingot
from cuda_tools import cuda_library, needs_gpu, skip_without_gpu
from programs import Accumulate, Function

PER_THREAD_STREAM = 2
A_WHILE = 100_000_000  # Cycles of the GPU.


def network():
    torch.manual_seed(0)
    return nn.Sequential(*(layer for _ in range(3) for layer in (nn.Linear(256, 256), nn.GELU(), nn.LayerNorm(256))))


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    program = export(network(), (torch.randn(8, 256),), dynamic_shapes=({0: Dim.DYNAMIC},))
    return cuda_library(program, tmp_path_factory.mktemp("network"))


def assert_right(y, x):
    torch.testing.assert_close(y, network().cuda()(x).detach(), atol=1e-3, rtol=1e-3)


@needs_gpu
def test_each_threads_own_stream_follows_the_last_use_of_the_workspace(path):
    model, inputs, turn = ingot.load(path), torch.randn(2, 40_000, 256, device="cuda"), threading.Lock()
    model(inputs[0])
    torch.cuda.synchronize()
    both = threading.Barrier(2)

    def call(x):
        with torch.cuda.stream(torch.cuda.ExternalStream(PER_THREAD_STREAM)):
            both.wait()
            torch.cuda._sleep(A_WHILE)
            with turn:
                y = model(x)
            both.wait()
            torch.cuda.synchronize()
        return y

    with ThreadPoolExecutor(2) as pool:
        for y, x in zip(list(pool.map(call, inputs)), inputs, strict=True):
            assert_right(y, x)


@needs_gpu
def test_a_state_is_used_in_order_by_streams_and_by_graphs(tmp_path):
    model = ingot.load(cuda_library(export(Accumulate(), (torch.ones(2),)), tmp_path))
    x, graph, slow, quick = torch.ones(2, device="cuda"), torch.cuda.CUDAGraph(), *(torch.cuda.Stream() for _ in "ab")
    with torch.cuda.graph(graph):
        model(x)
    totals = []
    for first in (lambda: model(x), graph.replay) * 2:
        with torch.cuda.stream(slow):
            torch.cuda._sleep(A_WHILE)
            first()
        with torch.cuda.stream(quick):
            totals.append(model(x))
    torch.cuda.synchronize()
    assert [total[0].item() for total in totals] == [12, 14, 16, 18]


@needs_gpu
def test_a_batch_waits_for_nothing_and_can_be_captured(tmp_path):
    model = ingot.load(cuda_library(export(Accumulate(), (torch.ones(2),)), tmp_path))
    states = [model.new_state() for _ in range(300)]
    x, graph = torch.arange(600.0, device="cuda").view(300, 2), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        model.batch(states, x)
    for order in (1, -1, 1):
        model.batch(states[::order], x.flip(0) if order < 0 else x)
    torch.cuda._sleep(10 * A_WHILE)
    graph.replay()
    totals = model.batch(states, x)
    assert not torch.cuda.current_stream().query()
    eager = [Accumulate() for _ in states]
    expected = [[module(row) for _ in range(5)][-1] for module, row in zip(eager, x.cpu(), strict=True)]
    torch.testing.assert_close(totals.cpu(), torch.stack(expected))


@needs_gpu
def test_a_hosts_graph_keeps_its_memory_while_it_lives(path):
    model, x, graph = ingot.load(path), torch.randn(100_000, 256, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = model(x)
    model(x.repeat(2, 1))
    model.release_workspace()
    gc.collect()
    graph.replay()
    assert_right(y, x)


@needs_gpu
def test_another_threads_capture_survives_a_models_whole_life(path):
    x, counter, graph = torch.randn(3000, 256, device="cuda"), torch.zeros(1, device="cuda"), torch.cuda.CUDAGraph()

    def serve():
        with torch.cuda.stream(torch.cuda.Stream()):
            model = ingot.load(path)
            results = [model(x[:rows]) for rows in (5, 5, 5, 3000, 3000, 3000)]
            model.wait()
            model.release_workspace()
        return results[-1]

    # In the global mode, torch could not allocate the results.
    with ThreadPoolExecutor(1) as pool, torch.cuda.graph(graph, capture_error_mode="thread_local"):
        y = pool.submit(serve).result()
        counter += 1
    graph.replay()
    assert counter.item() == 1
    assert_right(y, x)


@needs_gpu
def test_growing_the_workspace_waits_for_no_other_stream(path):
    model, x, busy = ingot.load(path), torch.randn(20_000, 256, device="cuda"), torch.cuda.Stream()
    for rows in 10, 20_000:  # Torch allocates the results, and cuBLASLt loads its kernels.
        model(x[:rows])
    model.release_workspace()
    with torch.cuda.stream(busy):
        torch.cuda._sleep(30 * A_WHILE)
    for rows in 10, 20_000:
        model(x[:rows])
    assert not busy.query()
    busy.synchronize()


def test_many_kinds_of_column_reductions_fit_shared_memory(tmp_path):
    def statistics(x, h):
        wide = h.double()
        of_bytes = x.sum(0), x.long().amax(0), x.long().amin(0), x.amax(0), x.amin(0), x.int().amax(0)
        return *of_bytes, wide.sum(0), wide.amax(0), wide.amin(0), h.float().sum(0), h.amax(0), h.amin(0)

    args = torch.randint(256, (512, 256), dtype=torch.uint8), torch.randint(9, (512, 256)).half()
    library = cuda_library(export(Function(statistics), args), tmp_path)
    skip_without_gpu()
    results = ingot.load(library)(*(tensor.cuda() for tensor in args))
    torch.testing.assert_close(results, statistics(*args), check_device=False)
