"""Random numbers have eager's distributions, and belong to their state."""

import math

import pytest
import torch
from torch.export import Dim

import ingot
from decoders import for_device, in_batch, loaded
from exports import Fn

COUNT = 100_000
WEIGHTS = torch.tensor([0.0, 1, 6, 0, 3, 0.05, 0])


def draws(x):
    weights = WEIGHTS.expand(x.shape[0], -1)
    return {
        "rand": torch.rand(x.shape),
        "uniform": x.double().uniform_(-3, 5),
        "narrow uniform": torch.rand_like(x, dtype=torch.float16),
        "randn": torch.randn_like(x),
        "normal": torch.normal(x + 3, 0.5),
        "normal in place": x.double().normal_(-1, 2),
        "exponential": torch.empty_like(x).exponential_(2.5),
        "geometric": x.long().geometric_(0.3),
        "cauchy": torch.empty_like(x).cauchy_(1, 2),
        "log normal": torch.empty_like(x).log_normal_(0.5, 0.3),
        "bernoulli": torch.bernoulli(x + 0.2),
        "bernoulli in place": x.long().bernoulli_(0.7),
        "randint": torch.randint(-3, 11, x.shape),
        "randperm": torch.randperm(x.shape[0]),
        "one of many": torch.multinomial(weights, 1),
        "second of two": torch.multinomial(weights, 2)[:, 1],
        "with replacement": torch.multinomial(WEIGHTS, x.shape[0], replacement=True),
    }


def compiled(function, folder, *example, dynamic=None):
    return loaded(torch.export.export(Fn(function), example, dynamic_shapes=dynamic), folder)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("draws")
    compiled(draws, folder, torch.zeros(5), dynamic=(({0: Dim.DYNAMIC},),))
    return folder / "model.so"


def drawn(model, count=COUNT):
    return {name: value.cpu() for name, value in model(*for_device(model, [torch.zeros(count)])).items()}


def largest_gap(a, b):
    """Kolmogorov and Smirnov's statistic."""
    a, b = a.flatten().double().sort().values, b.flatten().double().sort().values
    both = torch.cat([a, b])
    return (torch.searchsorted(a, both, right=True) - torch.searchsorted(b, both, right=True)).abs().max() / len(a)


def test_distributions_are_eagers(library):
    torch.manual_seed(0)
    ours, theirs = drawn(ingot.load(library)), draws(torch.zeros(COUNT))
    for name, expected in theirs.items():
        assert (ours[name].dtype, ours[name].shape) == (expected.dtype, expected.shape), name
        assert largest_gap(ours[name], expected) < 2.2 * math.sqrt(2 / COUNT), name  # Once in 8,000 by chance.
    for name in ("one of many", "second of two", "with replacement"):
        assert ours[name].unique().tolist() == [1, 2, 4, 5]
    assert ours["narrow uniform"].max() < 1
    assert ours["exponential"].min() > 0


def by_rejection(x):
    """Each on both sides of the parameter at which its method changes."""
    results = {f"gamma {shape}": torch._standard_gamma(x + shape) for shape in (0.01, 0.7, 1, 30)}
    results |= {f"poisson {rate}": torch.poisson(x + rate) for rate in (0, 0.3, 9.9, 10, 4000)}
    for count, chance in (0, 0.5), (7, 1), (19, 0.5), (20, 0.5), (300, 0.98), (1e5, 0.7):
        results[f"binomial {count} {chance}"] = torch.binomial(x + count, x + chance)
    results["dirichlet"] = torch._sample_dirichlet(x[:, None] + torch.tensor([0.2, 1, 5]))[:, 0]
    results["beta"] = torch.distributions.Beta(x + 3, x + 0.5, validate_args=False).sample()
    return results


def test_distributions_by_rejection_are_eagers(tmp_path):
    model = compiled(by_rejection, tmp_path, torch.zeros(COUNT))
    torch.manual_seed(0)
    ours = drawn(model)
    for name, expected in by_rejection(torch.zeros(COUNT)).items():
        assert (ours[name].dtype, ours[name].shape) == (expected.dtype, expected.shape), name
        assert largest_gap(ours[name], expected) < 2.2 * math.sqrt(2 / COUNT), name
    model.state.reset()
    torch.testing.assert_close(drawn(model), ours, rtol=0, atol=0)


def test_drawing_by_rejection_ends_whatever_the_parameters(tmp_path):
    def extremes(x):
        return (
            torch._standard_gamma(x),
            torch.binomial(x, x * 0 + 0.5),
            torch.binomial(x * 0 + 50, x),
            torch.poisson(x.abs()[1:]),
        )

    x = torch.tensor([math.nan, math.inf, -math.inf, -1, -0.7, 0, 1e-300], dtype=torch.float64)
    x = torch.cat([x, torch.logspace(18, 300, 99, dtype=torch.float64)])
    model = compiled(extremes, tmp_path, x)
    gamma, halves, _, counts = (result.cpu() for result in model(*for_device(model, [x])))
    torch.testing.assert_close((gamma[-99:], halves[-99:], counts[-99:]), (x[-99:], x[-99:] / 2, x[-99:]))


def test_draws_are_uncorrelated_across_uses_calls_seeds_and_positions(library):
    model = ingot.load(library)
    series = [*drawn(model).values(), *drawn(model).values()]
    model.state.seed(1)
    series += drawn(model).values()
    series += [each.roll(1, 0) for each in series]
    correlations = torch.stack([each.flatten().double() for each in series]).corrcoef().fill_diagonal_(0)
    assert correlations.abs().max() < 5 / math.sqrt(COUNT)


def test_draws_depend_on_the_state_alone(library):
    model, seeds = ingot.load(library, threads=3), [5, -1, 2**64 - 2]
    states = [model.new_state() for _ in seeds]
    for state, seed in zip(states, seeds, strict=True):
        state.seed(seed)
    assert model.signature["entries"][0]["batches_states"]
    together = [in_batch(model, "forward", states, [(torch.zeros(50_000),)] * 3) for _ in range(2)]
    alone = ingot.load(library, threads=1)
    for row, seed in enumerate(seeds):
        alone.state.seed(seed)
        for call in together:
            expected = {name: rows[row].cpu() for name, rows in call.items()}
            torch.testing.assert_close(drawn(alone, 50_000), expected, rtol=0, atol=0)


@pytest.mark.parametrize("weights", [[0.0, 0.0], [1.0, -1.0], [1.0, math.nan], [math.inf, 1.0]])
def test_bad_probabilities_are_refused(tmp_path, weights):
    model = compiled(lambda x: torch.multinomial(x, 1), tmp_path, torch.ones(2))
    with pytest.raises(ingot.Error, match="probabilities must be finite") as refusal:
        model(*for_device(model, [torch.tensor(weights)]))
    assert refusal.value.status == "refused"


def in_a_loop(x):
    return torch.while_loop(lambda y: y.sum() < 9, lambda y: (y + torch.rand_like(y),), (x,))


def under_vmap(x):
    return torch.vmap(lambda y: y + torch.rand(()), randomness="different")(x)


@pytest.mark.parametrize("function", [in_a_loop, under_vmap])
def test_draws_that_would_repeat_are_refused(tmp_path, function):
    if function is under_vmap and torch.__version__ < "2.13":
        pytest.skip("this PyTorch cannot save vmap")
    with pytest.raises(ingot.Error, match="drawing random numbers"):
        compiled(function, tmp_path, torch.zeros(3))
