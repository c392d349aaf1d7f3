"""The loss on a student's layers, against its definition under autograd."""

import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from neurodet.training.features import unexplained


@given(st.integers(0, 999), st.integers(1, 5), st.sampled_from([(4, 4), (4, 8), (8, 4)]))
def test_the_written_gradient_is_that_of_a_ratio_of_variances(seed, channels, sides):
    torch.manual_seed(seed)
    z, wanted = (torch.randn(2, channels, side, side).double() + 3 for side in sides)
    inputs = z.requires_grad_(), (torch.rand(channels).double() + 0.1).requires_grad_()
    ours, theirs = (F.adaptive_max_pool2d(v, 4) for v in (z * inputs[1].view(-1, 1, 1), wanted))
    defined = (ours - theirs).var((0, 2, 3)).sum() / theirs.var((0, 2, 3)).sum()
    results = (
        (loss.double(), torch.autograd.grad(3 * loss, inputs))
        for loss in (unexplained(*inputs, wanted), defined)
    )
    torch.testing.assert_close(*results, rtol=1e-5, atol=1e-7)
