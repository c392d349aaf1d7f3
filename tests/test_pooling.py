"""Our 2x2 max-pool against PyTorch's."""

import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from neurodet.nn.pooling import halve


@given(st.integers(0, 10**6), st.integers(1, 70), st.integers(2, 8), st.sampled_from([0, 3]))
def test_values_and_gradients_equal_pytorchs_even_in_ties(seed, channels, height, decimals):
    torch.manual_seed(seed)
    z = torch.randn(2, channels, height, 6).round(decimals=decimals).bfloat16().requires_grad_()
    ours, theirs = halve(z), F.max_pool2d(z, 2)
    gradient = torch.randn_like(theirs)
    assert torch.equal(ours, theirs)
    assert torch.equal(*(torch.autograd.grad(y, z, gradient)[0] for y in (ours, theirs)))
