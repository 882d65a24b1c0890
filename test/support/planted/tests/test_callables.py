import pytest
import torch

from planted import callables
from planted.callables import Cube, Group, Hooked, Net, Sign


def test_partial(x):
    callables.double(x)


def test_wrong_partial(x):
    callables.triple(x)


def test_wrong_factory():
    callables.grid(3)


def test_method(x):
    Group(x).inverse()


def test_wrong_method(x):
    Group(x).log()


def test_wrong_operator(x):
    Group(x) * Group(x)


def test_wrong_call(x):
    Group(x)(x)


def test_wrong_static_method(x):
    Group.hat(x)


def test_wrong_class_method():
    Group.identity(3)


def test_wrong_hook(x):
    Hooked()(x)


def test_forward_runs_no_hook(x):
    Hooked().forward(x)


def test_wrong_inside_a_container(x):
    torch.nn.Sequential(Hooked())(x)


def test_wrong_inherited_method(x):
    class Own(Net):
        def forward(self, x):
            return self.encode(x)

    Own()(x)


def test_training(x):
    net = Net()
    optimizer = Sign(net.parameters())
    for _ in range(4):
        optimizer.zero_grad()
        net(x).square().mean().backward()
        optimizer.step()
    assert net.layers[1].num_batches_tracked == 4


def test_wrong_state_of_an_optimizer(x):
    x.requires_grad_().sum().backward()
    Sign([x], fault=1.0).step()


def test_wrong_backward_of_a_function(x):
    Cube.apply(x.requires_grad_())


def test_compiled_by_the_library(x):
    callables.precompiled(x)


@pytest.fixture
def encoded(x):
    return Net().encode(x)


def test_wrong_in_a_fixture(encoded):
    pass


@pytest.fixture(scope="module")
def shared():
    net = Net()
    net(torch.rand(4, 3))
    return net


@pytest.mark.parametrize("batches", [2, 3])
def test_shared_module(shared, x, batches):
    shared(x)
    assert shared.layers[1].num_batches_tracked == batches


def test_own_compiler(x):
    callables.double(x)
    graphs = []
    torch.compile(callables.double, backend=lambda graph, _: graphs.append(graph) or graph)(x)
    assert len(graphs) == 1


def test_own_transforms(x):
    torch.vmap(callables.double)(x)
    torch.fx.symbolic_trace(Net())
    torch.utils.checkpoint.checkpoint(Net(), x, use_reentrant=False).sum().backward()
    callables.double(x)
