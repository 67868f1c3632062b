import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fgbr_cli.background.bs_rnn import INITIAL_TRUST, BsRnn, step_bs_rnn


def evaluate_printed_equation(images, rho, epsilon):
    """The paper's four lines as they stand, in float64, started from the first image."""
    u = images[0].astype(float)
    a = (1 - rho) * epsilon**2 / INITIAL_TRUST
    b = u / a
    for x in images[1:]:
        w = 1 / (abs(x - u) + epsilon)
        a = a / (rho + w**2 * a)
        b = rho * b + w**2 * x
        u = a * b
    return u


def create_noise(seed, count=30, shape=(6, 37, 3)):
    return np.random.default_rng(seed).integers(0, 256, (count, *shape), dtype=np.uint8)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 2**16),
    rho=st.tuples(*[st.floats(0.5, 0.995)] * 3),
    epsilon=st.floats(0.5, 20),
)
def test_the_step_matches_the_printed_equation(seed, rho, epsilon):
    images = create_noise(seed, count=12)
    rnn = BsRnn(images[0], rho, epsilon)
    for image in images[1:]:
        background = rnn.update(image, 1.0)
    expected = evaluate_printed_equation(images, np.array(rho), epsilon)
    np.testing.assert_allclose(rnn.u, expected, atol=0.1)
    np.testing.assert_allclose(background, expected, atol=0.6)


def test_each_cell_of_a_rho_map_applies_to_its_own_region():
    images = create_noise(1, shape=(6, 8, 3))
    cells = np.random.default_rng(2).uniform(0.5, 0.99, (3, 2, 3))
    rnn = BsRnn(images[0], cells, 5.0)
    for image in images[1:]:
        rnn.update(image, 0.5)
    per_pixel = cells.repeat(2, axis=0).repeat(4, axis=1) ** 0.5
    np.testing.assert_allclose(rnn.u, evaluate_printed_equation(images, per_pixel, 5.0), atol=0.05)


def test_frozen_pixels_keep_their_state_exactly():
    images = create_noise(3)
    freeze_mask = np.zeros(images.shape[1:3], np.uint8)
    freeze_mask[2:4, 5:30] = 255
    rnn = BsRnn(images[0], 0.5, 5.0)
    for image in images[1:]:
        rnn.update(image, 1.0, freeze_mask)
    assert (rnn.u[freeze_mask > 0] == images[0][freeze_mask > 0]).all()
    assert (rnn.trust[freeze_mask > 0] == INITIAL_TRUST).all()
    assert (rnn.u[freeze_mask == 0] != images[0][freeze_mask == 0]).all()


def test_an_image_of_another_size_is_refused():
    with pytest.raises(ValueError, match="shape"):
        BsRnn(create_noise(0)[0], 0.9, 5.0).update(np.zeros((7, 37, 3), np.uint8), 1.0)


def test_torch_differentiates_the_same_step_with_respect_to_rho():
    torch = pytest.importorskip("torch")
    images = create_noise(4, count=8)
    rho = torch.tensor(0.9, dtype=torch.float64, requires_grad=True)
    u = torch.tensor(images[0], dtype=torch.float64)
    trust = torch.full_like(u, INITIAL_TRUST)
    for image in images[1:]:
        u, trust = step_bs_rnn(torch.tensor(image), u, trust, rho, 5.0)
    u.sum().backward()
    above, below = (evaluate_printed_equation(images, 0.9 + h, 5.0).sum() for h in (1e-7, -1e-7))
    assert rho.grad.item() == pytest.approx((above - below) / 2e-7, rel=1e-3)


def test_the_torch_state_follows_the_numpy_one():
    pytest.importorskip("torch")
    from fgbr_cli.background.bs_rnn_torch import TorchBsRnn

    images = create_noise(5, count=10)
    cells = np.random.default_rng(6).uniform(0.5, 0.99, (2, 5, 3))
    freeze_mask = np.zeros(images.shape[1:3], np.uint8)
    freeze_mask[:3, :9] = 255
    arrays, tensors = BsRnn(images[0], cells, 5.0), TorchBsRnn(images[0], cells, 5.0, "cpu")
    for image in images[1:]:
        expected, background = (
            arrays.update(image, 0.3, freeze_mask),
            tensors.update(image, 0.3, freeze_mask),
        )
    np.testing.assert_allclose(tensors.get_state()[0], arrays.u, atol=0.01)
    np.testing.assert_allclose(background.numpy().astype(int), expected, atol=1)
