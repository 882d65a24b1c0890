"""Rounding passes and a fault does not, at any scale and beside any mask."""

import random

import pytest
import torch

from compileci.harness import Call, Mismatch
from compileci.harness.calls.outcome import Part
from compileci.harness.calls.paired_call import PairedCall
from compileci.harness.runners.base import Runner
from compileci.harness.runners.dynamo_hooks import CompilerActivity
from compileci.harness.values import closeness
from planting import checker, record_of

DTYPES = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
compiling = torch.compiler.is_compiling


def differences(eager, actual, *arguments):
    """Those between a result and eager's, with the reference that a check would use."""
    pair = PairedCall(Runner(eager, "f", checker().config, CompilerActivity()), Call(*arguments))
    run = pair.run(lambda *_: actual, pair.copy())
    return pair.compare(run, pair.eager(), [Part.RESULT]).differences()


def summed(terms, mask, fill):
    return terms.sum(-1) + mask.to(terms.dtype) * fill


def reordered(terms, mask, fill):
    """As a compiler does it: in other runs, and with half precision summed in float32."""
    wide = terms if terms.dtype == torch.float64 else terms.float()
    return sum(part.sum(-1) for part in wide.flip(-1).split(5, -1)).to(terms.dtype) + (
        mask.to(terms.dtype) * fill
    )


def random_sum(seed):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    dtype = draw.choice(DTYPES)
    # float16 holds nothing precise below 1e-4, and nothing at all above 65504.
    scale = 10 ** (draw.uniform(-3, 2) if dtype == torch.float16 else draw.uniform(-8, 8))
    shape = [draw.randint(1, 24) for _ in range(draw.randint(0, 3))]
    terms = draw.choice([torch.randn, torch.rand])([*shape, draw.randint(6, 200)]).double()
    mask = torch.rand(shape) < draw.choice([0, 0, 0.05, 0.5, 0.9])
    mask.view(-1)[0] = False
    fill = draw.choice([-1e4, -1e9, 1e9, torch.finfo(dtype).min])
    return (
        (terms * scale).to(dtype),
        mask,
        max(-6e4, min(6e4, fill)) if dtype == DTYPES[0] else fill,
    )


def test_a_reordered_sum_passes_and_five_percent_in_one_element_does_not():
    noisy = 0
    for seed in range(600):
        arguments = random_sum(seed)
        actual, expected = reordered(*arguments), summed(*arguments)
        noisy += not torch.equal(actual, expected)
        assert differences(summed, actual, *arguments) == [], seed

        ordinary = (~arguments[1]).view(-1).nonzero()[:, 0]
        by_size = ordinary[actual.view(-1)[ordinary].abs().argsort()]
        index = random.Random(seed).choice(by_size[len(by_size) // 2 :])
        actual.view(-1)[index] *= 1.05
        [found] = differences(summed, actual, *arguments)
        assert found.size.wrong == 1, seed
        assert found.size.index == tuple(map(int, torch.unravel_index(index, actual.shape))), seed
    assert noisy > 200


def centred(x):
    return x - x.mean(-1, keepdim=True)


@pytest.mark.parametrize("dtype", DTYPES[2:])
@pytest.mark.parametrize("scale", [1e-8, 1, 1e6])
def test_a_result_that_is_nothing_but_noise_passes_and_one_as_small_with_a_meaning_does_not(
    dtype, scale
):
    torch.manual_seed(0)
    x = torch.rand(16, 37, dtype=dtype) * scale
    noise = centred(x).flip(-1).sum(-1)
    assert not torch.equal(noise, centred(x).sum(-1))
    assert differences(lambda x: centred(x).sum(-1), noise, x) == []
    factor = float(noise.abs().max()) / scale
    assert differences(lambda x: x * factor, -x * factor, x)


def test_without_a_reference_only_the_last_bits_of_a_cancelled_sum_are_noise():
    torch.manual_seed(0)
    x = centred(torch.rand(16, 37))
    assert not closeness.of_tensors(x.flip(-1).sum(-1), x.sum(-1))
    assert closeness.of_tensors(x * -1e-6, x * 1e-6)


def test_one_small_row_beside_ordinary_ones():
    def scaled(x):
        return torch.cat([x[:1] * (-1e-5 if compiling() else 1e-5) / 3, x[1:]])

    assert record_of(checker(), scaled, [Call(torch.rand(9, 37))]).differences[0].size.wrong > 30


def test_one_noisy_element_widens_no_others_tolerance():
    def shaky(x, big):
        first = (x[:1] + big) - big
        return torch.cat([first, x[1:] + (5e-4 if compiling() else 0)])

    record_of(checker(), shaky, [Call(torch.rand(37), 1e6)])


def test_a_mask_does_not_make_a_gross_error_look_small():
    def masked(x):
        return (x + compiling()).masked_fill(x > 0.5, -1e9)

    [found] = record_of(checker(), masked, [Call(torch.rand(37))]).differences
    assert found.size.span < 1


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_the_reference_draws_the_same_random_numbers(dtype):
    def noisy(x):
        return (x + torch.randn_like(x) + torch.empty_like(x).uniform_() + 0.04 * compiling()) / 999

    record_of(checker(), noisy, [Call(torch.rand(64, 64, dtype=dtype))])


@pytest.mark.parametrize(
    ("eager", "compiled"),
    [(0.1, 0.100001), (1e-50, -1e-50), (1e300, 2e300), (1e6, 1e6 + 1), (1.7e9 + 0.5, 1.7e9 + 60.5)],
)
def test_a_python_float_is_a_double(eager, compiled):
    with pytest.raises(Mismatch, match="values"):
        checker()(lambda x: (x + 1, compiled if compiling() else eager), [Call(torch.rand(3))])


def test_a_python_float_that_was_read_from_a_tensor_has_its_rounding():
    def mean(x):
        return x.exp().sum().item() / 7

    samples = [torch.rand(999, generator=torch.Generator().manual_seed(n)) for n in range(30)]
    assert any(mean(x.flip(0)) != mean(x) for x in samples)
    assert not any(differences(mean, mean(x.flip(0)), x) for x in samples)
    assert all(differences(mean, mean(x) * 1.001, x) for x in samples)


@pytest.mark.parametrize("dtype", DTYPES)
def test_scores_beside_coordinates_are_held_to_their_own_size(dtype):
    def detections(boxes, scores):
        return torch.cat([boxes * 640, scores * (0.7 if compiling() else 0.9)], -1)

    torch.manual_seed(0)
    call = Call(torch.rand(20, 4, dtype=dtype), torch.rand(20, 1, dtype=dtype))
    assert record_of(checker(), detections, [call]).differences[0].size.wrong >= 18


@pytest.mark.parametrize("dtype", DTYPES[:3])
def test_a_reference_with_another_epsilon_excuses_nothing(dtype):
    def clamped(x):
        return x.clamp(min=1e-16 if compiling() else torch.finfo(x.dtype).eps).log()

    def normed(x):
        return torch.nn.functional.rms_norm(x, (8,), eps=0.0 if compiling() else None)

    x = torch.rand(20, 8, dtype=dtype)
    record_of(checker(), clamped, [Call(x * torch.finfo(dtype).eps)])
    record_of(checker(), normed, [Call(x.float() * 1e-4)])


def test_a_float32_result_that_has_been_through_half_precision_has_that_rounding():
    def logits(x, w):
        return ((x.sigmoid() * x) @ w).float()

    torch.manual_seed(0)
    x, w = torch.randn(20, 32).bfloat16(), torch.randn(32, 9).bfloat16()
    fused = ((x.float().sigmoid() * x).bfloat16() @ w).float()
    assert differences(logits, fused, x, w) == []
    assert differences(logits, fused * 1.1, x, w)


def test_a_gradient_that_is_zero_only_in_eager():
    def leaking(x):
        return x * 0 + (x if compiling() else x.detach())

    record_of(checker().gradients, leaking, [Call(torch.rand(3))])
