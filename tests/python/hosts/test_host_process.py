"""A model inside someone else's process: signals, forks, pinned threads, autograd and idle memory."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.export import export
from torch.testing._internal.two_tensor import TwoTensor

import ingot
from programs import Function, square_until_large
from test_c_abi import build_host, run

ENDLESS, SHORT = torch.ones(2), torch.tensor([1.0, 2.0])
pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


@pytest.fixture(scope="module")
def long_kernels(tmp_path_factory):
    def attend(x):
        heads = x.view(1, 64, -1, 128)
        return torch.nn.functional.scaled_dot_product_attention(heads, heads, heads).view(x.shape)

    functions = {
        "triple": lambda x: x * 3,
        "bend": lambda x: x.sin().erf(),
        "multiply": lambda x: x @ x,
        "attend": attend,
        "accumulate": lambda x: x.cumsum(1),
    }
    folder, x = tmp_path_factory.mktemp("long"), torch.empty(2048, 2048, device="meta")
    programs = {name: export(Function(function), (x,)) for name, function in functions.items()}
    for program in programs.values():
        program.example_inputs = None
    ingot.compile(programs, folder / "model.so")
    return build_host("calling_thread", folder), folder / "model.so"


def test_results_ignore_the_float_environment_which_stays_as_it_was(long_kernels):
    run(*long_kernels, "floats")


def test_a_cancel_stops_a_kernel_midway(long_kernels):
    run(*long_kernels, "cancel")


class Counter(torch.nn.Module):
    """All counts are equal between calls. The call is endless if all of x is 1."""

    def __init__(self):
        super().__init__()
        self.register_buffer("counts", torch.zeros(1_000_000))

    def forward(self, x):
        return square_until_large(x) + self.counts.add_(1)[0] * 0


@pytest.fixture(scope="module")
def hosted(tmp_path_factory):
    path = tmp_path_factory.mktemp("hosted") / "model.so"
    ingot.compile(export(Counter(), (SHORT,)), path, cpu="v3")
    return path


@pytest.fixture
def counter(hosted):
    return ingot.load(hosted)


def wait_until_busy(thread_id):
    """Until the thread has computed for longer than getting into a call takes."""
    clock = time.pthread_getcpuclockid(thread_id)
    start = time.clock_gettime(clock)
    while time.clock_gettime(clock) < start + 0.03:
        time.sleep(0.005)


@contextlib.contextmanager
def endless_call(model):
    with ThreadPoolExecutor(1) as pool:
        thread_id = pool.submit(threading.get_ident).result()
        call = pool.submit(model, ENDLESS)
        try:
            wait_until_busy(thread_id)
            yield call
        finally:
            model.cancel()


@contextlib.contextmanager
def signals(handler):
    """They keep coming to the main thread."""
    previous = signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 0.05, 0.25)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def test_ctrl_c_ends_a_call(counter):
    main = threading.get_ident()
    threading.Thread(target=lambda: (wait_until_busy(main), os.kill(os.getpid(), signal.SIGINT))).start()
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    with pytest.raises(KeyboardInterrupt):
        counter(ENDLESS)
    signal.signal(signal.SIGINT, previous)
    assert counter(SHORT).tolist() == [1, 256]


def test_only_a_signal_handler_that_raises_ends_a_call(counter):
    divisors = [0, 1]
    with pytest.raises(ZeroDivisionError), signals(lambda *_: 1 / divisors.pop()):
        counter(ENDLESS)


def test_a_signal_ends_the_wait_for_a_state(counter):
    with endless_call(counter), pytest.raises(ZeroDivisionError), signals(lambda *_: 1 / 0):
        counter(SHORT)


def test_cancelling_one_conversation_leaves_the_others(counter):
    other = counter.with_state()
    with endless_call(counter) as first:
        with endless_call(other) as second:
            pass
        assert second.exception().status == "cancelled"
        with pytest.raises(TimeoutError):
            first.exception(timeout=0.1)
    assert first.exception().status == "cancelled"


def holds_in_child(check):
    child = os.fork()
    if child == 0:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(30)
        try:
            os._exit(0 if check() else 1)
        finally:
            os._exit(2)
    return os.waitpid(child, 0)[1] == 0


def test_a_fork_beside_stateful_calls_gets_a_whole_state(counter):
    def check():
        before = counter.state["counts"].numpy()
        counter(SHORT)
        return before.min() == before.max() and (counter.state["counts"].numpy() == before + 1).all()

    def keep_calling():
        while not is_done.is_set():
            counter(SHORT)

    is_done = threading.Event()
    with ThreadPoolExecutor(2) as pool:
        callers = [pool.submit(keep_calling) for _ in range(2)]
        verdicts = [holds_in_child(check) for _ in range(3)]
        is_done.set()
    assert verdicts == [True] * 3 and [caller.result() for caller in callers] == [None] * 2


def test_a_fork_beside_an_endless_call_refuses_that_state_until_it_is_reset(counter):
    def check():
        for use in (lambda: counter(SHORT), lambda: counter.state["counts"], counter.state.copy):
            with pytest.raises(ingot.Error, match="forked while.*reset"):
                use()
        counter.state.reset()
        return counter(SHORT).tolist() == other(SHORT).tolist() == [1, 256]

    other = counter.with_state()
    with endless_call(counter):
        assert holds_in_child(check)


PINNED = """
import ctypes, os, sys, time
from pathlib import Path
everything = os.sched_getaffinity(0)
openmp = ctypes.CDLL(sys.argv[2])
openmp.omp_get_num_places()
import ingot, numpy
if sys.argv[3] == "narrowed":
    os.sched_setaffinity(0, everything := {max(everything)})
own, threads = os.sched_getaffinity(0), set(os.listdir("/proc/self/task"))
assert len(own) == 1
print(ingot.load(sys.argv[1]).threads)
model = ingot.load(sys.argv[1], threads=2)
model(numpy.ones(10**6, "f"))
(worker,) = set(os.listdir("/proc/self/task")) - threads
while Path(f"/proc/self/task/{worker}/stat").read_text().rpartition(")")[2].split()[0] != "S":
    time.sleep(0.01)  # It narrows its mask for a moment to change processors.
assert os.sched_getaffinity(int(worker)) == everything and os.sched_getaffinity(0) == own
"""


@pytest.mark.parametrize(("variables", "who"), [({"OMP_PLACES": "threads"}, "openmp"), ({}, "narrowed")])
def test_openmps_pinning_is_no_limit_but_the_hosts_is(library, variables, who):
    maps = Path("/proc/self/maps").read_text().split()
    torchs_openmp = next(path for path in maps if Path(path).name.startswith(("libgomp", "libomp", "libiomp")))
    command = [sys.executable, "-c", PINNED, library, torchs_openmp, who]
    threads = int(subprocess.check_output(command, env=os.environ | variables, timeout=60))
    assert threads == (1 if who == "narrowed" else ingot.load(library).threads)


def freed():
    tensor = torch.ones(6)[2:]
    tensor.untyped_storage().resize_(0)
    return tensor


@pytest.mark.parametrize(
    "make",
    [
        lambda: TwoTensor(torch.ones(6), torch.ones(6)),
        lambda: TwoTensor(torch.ones(6), torch.ones(6))[2:],
        lambda: FakeTensorMode().from_tensor(torch.ones(6))[2:],
        lambda: torch._efficientzerotensor(6)[2:],
        lambda: torch._efficientzerotensor(2**40)[-4:],
        freed,
    ],
)
@pytest.mark.filterwarnings("ignore:Accessing the data pointer")
def test_a_tensor_without_storage_is_refused(library, make):
    model = ingot.load(library)
    with pytest.raises(ingot.Error, match="input x is .*(no memory of its own|not a plain strided tensor)"):
        model(make())
    with pytest.raises(ingot.Error, match="no memory of its own|not a plain strided tensor"):
        model.state["total"] = make()


def test_a_functionalized_slice_is_refused(library):
    with pytest.raises(ingot.Error, match="no memory of its own|not a plain strided tensor"):
        torch.func.functionalize(lambda x: ingot.load(library)(x[2:]))(torch.ones(6))


def test_autograd_learns_of_a_written_input(library):
    bump, weight = ingot.load(library).entries["bump"], torch.ones(2, 3, 4, requires_grad=True)
    target, step = torch.zeros(2, 3, 4), torch.ones(2, 3, 4)
    of_target, of_step = (weight * target).sum(), (weight * step).sum()
    with pytest.raises(ingot.Error):
        bump(target, step[0])
    of_target.backward(retain_graph=True)
    bump(target, step)
    of_step.backward()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        of_target.backward()
    with torch.inference_mode():
        assert bump(torch.zeros(2, 3, 4), step) == 24


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def test_workspace_is_given_back_after_a_burst(tmp_path):
    burst = threading.Barrier(6)

    @torch.library.custom_op("burst::meet", mutates_args=())
    def meet(x: torch.Tensor) -> torch.Tensor:
        if len(x) > 2:
            burst.wait(60)
        return x.clone()

    meet.register_fake(torch.empty_like)
    function = Function(lambda x: x.cumsum(1).sin().cumsum(1).sum(1) + meet(x[:, 0]))
    small, large = torch.ones(2, 1024), torch.ones(4096, 1024)
    program = export(function, (small,), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
    ingot.compile(program, tmp_path / "model.so", custom_ops=["burst::meet"])
    model = ingot.load(tmp_path / "model.so", operators={"burst::meet": meet})
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(model, [large] * 6))
    held, resident = model.workspace_bytes, resident_bytes()
    assert held >= 6 * large.nbytes
    for _ in range(600):
        model(small)
    assert 0 < model.workspace_bytes < large.nbytes / 100
    assert resident_bytes() < resident - 5 * large.nbytes
    model.release_workspace()
    assert model.workspace_bytes == 0
    torch.testing.assert_close(model(small), function(small))
