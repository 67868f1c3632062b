import torch
from torch import nn

from fgbr_cli.models.fgbr_net import FgbrNet
from fgbr_cli.models.layers import MAX_BATCH_NORM_GAIN
from fgbr_cli.settings.training import Recipe
from fgbr_cli.training.optimizer import UPDATE_RMS, Optimizer


def create_small_net():
    torch.manual_seed(0)
    net = nn.Sequential(nn.Conv2d(8, 32, 3), nn.ReLU(), nn.Conv2d(32, 4, 1))
    return net.to(memory_format=torch.channels_last)


def run_steps(net, optimizer, seeds):
    for seed in seeds:
        images = torch.randn(4, 8, 9, 9, generator=torch.Generator().manual_seed(seed))
        net.zero_grad()
        net(images).square().mean().backward()
        optimizer.step()


def test_matrix_updates_are_orthogonalized():
    net, rate = create_small_net(), 0.01
    before = net[0].weight.detach().clone()
    run_steps(net, Optimizer(net, torch.tensor(rate), 0), [0])
    step, gradient = (net[0].weight.detach() - before).flatten(1), net[0].weight.grad.flatten(1)
    step_spectrum, gradient_spectrum = torch.linalg.svdvals(step), torch.linalg.svdvals(gradient)
    assert (
        step_spectrum.max() / step_spectrum.min()
        < 2
        < gradient_spectrum.max() / gradient_spectrum.min() / 2
    )
    assert 0.7 < step.square().mean().sqrt() / (rate * UPDATE_RMS) < 1.2
    assert (step * gradient).sum() < 0


def test_a_restored_optimizer_resumes_exactly():
    uninterrupted, resumed, rate = create_small_net(), create_small_net(), torch.tensor(0.01)
    run_steps(uninterrupted, Optimizer(uninterrupted, rate, 0.05), range(4))
    first, second = Optimizer(resumed, rate, 0.05), Optimizer(resumed, rate, 0.05)
    run_steps(resumed, first, range(2))
    second.load_state_dict(first.state_dict())
    run_steps(resumed, second, range(2, 4))
    assert all(map(torch.equal, uninterrupted.parameters(), resumed.parameters()))


def test_only_gains_over_the_limit_are_reduced():
    net = FgbrNet(Recipe())
    norm = net.gating.laterals[0][1]
    norm.weight.data[:3], norm.bias.data[:3] = torch.tensor([-4 * MAX_BATCH_NORM_GAIN, 2, 0]), 8
    net.limit_gains()
    assert norm.weight[:3].tolist() == [-MAX_BATCH_NORM_GAIN, 2, 0]
    assert norm.bias[:3].tolist() == [2, 8, 8]
