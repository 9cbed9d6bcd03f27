"""Each vectorised formula against a plain loop, or against autograd."""

import numpy as np
import pytest
import torch as th
from hypothesis import given
from hypothesis import strategies as st

from sb3_selfimitation.functional import svgd
from sb3_selfimitation.functional.advantages import gae, standardize_minibatches
from sb3_selfimitation.functional.conditioning import input_scale
from sb3_selfimitation.functional.logits import log_softmax, sigmoid, softplus
from sb3_selfimitation.functional.losses import approx_kl, clipped_surrogate, value_error


@given(n_steps=st.integers(1, 70), decay=st.floats(0, 1), seed=st.integers(0, 99))
def test_gae(n_steps, decay, seed):
    rng = np.random.default_rng(seed)
    rewards, values, bootstraps = rng.normal(size=(3, n_steps, 2))
    dones = rng.random((n_steps, 2)) < 0.2
    expected, following = np.zeros((n_steps, 2)), 0
    for t in reversed(range(n_steps)):
        following = expected[t] = rewards[t] + bootstraps[t] - values[t] + decay * (1 - dones[t]) * following
    np.testing.assert_allclose(gae(rewards, values, bootstraps, dones, decay), expected, atol=1e-9)


@given(n_samples=st.integers(1, 20), batch_size=st.integers(1, 25))
def test_standardize_minibatches(n_samples, batch_size):
    advantages = np.random.default_rng(0).normal(size=(2, n_samples))
    expected = advantages.copy()
    for row in expected:
        for start in range(0, n_samples, batch_size):
            part = row[start : start + batch_size]
            if len(part) > 1:
                part[:] = (part - part.mean()) / (part.std(ddof=1) + 1e-8)
    np.testing.assert_allclose(standardize_minibatches(advantages, batch_size), expected)


def test_losses_and_their_derivatives():
    x, old, advantages = th.randn(3, 200, generator=th.Generator().manual_seed(0), dtype=th.float64)
    x.requires_grad_()
    cases = [
        (-th.min(advantages * x.exp(), advantages * x.exp().clamp(0.8, 1.2)), clipped_surrogate, (x.exp(), advantages), 0.2),
        ((x - advantages) ** 2, value_error, (x, old, advantages), None),
        ((old + (x - old).clamp(-0.5, 0.5) - advantages) ** 2, value_error, (x, old, advantages), 0.5),
    ]
    for expected, function, tensors, clip_range in cases:
        loss, derivative = function(*(tensor.detach().numpy() for tensor in tensors), clip_range)
        np.testing.assert_allclose(loss, expected.detach())
        np.testing.assert_allclose(derivative, th.autograd.grad(expected.sum(), x)[0])
    np.testing.assert_allclose(approx_kl(old.numpy()), old.exp() - 1 - old)


def test_logits_do_not_overflow():
    logits = th.tensor([-1e4, -3.0, 0.0, 2.0, 1e4], dtype=th.float64)
    np.testing.assert_allclose(sigmoid(logits.numpy()), logits.sigmoid(), atol=1e-12)
    np.testing.assert_allclose(softplus(logits.numpy()), th.nn.functional.softplus(logits), atol=1e-12)
    np.testing.assert_allclose(log_softmax(logits.numpy()), logits.log_softmax(0))


def test_svgd_direction_with_the_rbf_kernel():
    parameters, gradients = np.random.default_rng(0).normal(size=(2, 5, 7))
    squared = [np.sum((parameters[i] - parameters[j]) ** 2) for i in range(5) for j in range(i)]
    h = np.median(squared) / np.log(6)
    expected = np.zeros((5, 7))
    for i in range(5):
        total = 0
        for j in range(5):
            theta_j = th.tensor(parameters[j], requires_grad=True)
            k = th.exp(-((theta_j - th.tensor(parameters[i])) ** 2).sum() / h)
            k.backward()
            # The published ascent direction is k * grad(objective) + grad_j(k). Ours is that of a loss.
            expected[i] -= k.item() * -gradients[j] + theta_j.grad.numpy()
            total += k.item()
        expected[i] /= total
    kernel, bandwidth = svgd.rbf_kernel(parameters)
    direction = svgd.svgd_direction(kernel, gradients, svgd.rbf_repulsion(kernel, bandwidth, parameters))
    np.testing.assert_allclose(direction, expected)


def test_js_estimate_with_exact_logits():
    probabilities = np.array([[0.5, 0.25, 0.25], [0.25, 0.25, 0.5], [0.5, 0.25, 0.25]])
    samples = [np.repeat(np.arange(3), (4 * row).astype(int)) for row in probabilities]
    divergence = svgd.js_divergence(np.stack([np.log(probabilities.T)[own] for own in samples]))
    for i, p in enumerate(probabilities):
        for j, q in enumerate(probabilities):
            middle = (p + q) / 2
            assert divergence[i, j] == pytest.approx((p @ np.log(p / middle) + q @ np.log(q / middle)) / 2, abs=1e-12)


def test_only_inputs_that_are_mostly_a_constant_get_a_scale():
    rng = np.random.default_rng(0)
    assert input_scale(rng.standard_normal((500, 6))) is None
    assert input_scale(np.eye(20)[rng.integers(20, size=500)]) is None
    grid = (rng.random((5000, 6)) < [1, 1, 1, 0.5, 0.02, 0]) * 255.0
    mean, std = input_scale(grid)
    spreads = ((grid - mean) / std).std(0)
    assert spreads[3] == pytest.approx(0.5, rel=0.05) and spreads[4] > 0.7 * spreads[3]
    assert std.max() < 5 * std.min()
