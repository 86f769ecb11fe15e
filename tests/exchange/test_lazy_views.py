"""torch's negative and conjugate views and zero tensors, whose values are not in memory."""

import pytest
import torch

import ndport as nd


def lazy_views(shape):
    pairs = torch.randn(shape, dtype=torch.complex64, generator=torch.manual_seed(0)).mT
    return [pairs.conj(), pairs.conj().imag, torch._efficientzerotensor(shape)]


@pytest.mark.parametrize("shape", [(3, 2), (2, 40_001), (2, 300, 200)])
@pytest.mark.parametrize("order", [None, "C", "F"])
def test_a_lazy_view_is_resolved_and_cast_in_one_copy(shape, order):
    for view in lazy_views(shape):
        with nd.profile() as profile:
            ours = nd.asarray(view, dtype="complex128", order=order)
        assert len(profile.copies) == 1
        assert torch.equal(nd.convert(ours, "torch"), view.clone().to(torch.complex128))
        assert ours.is_contiguous(order) if order else ours.dim_order == view.dim_order()


def test_a_lazy_view_is_never_held_twice():
    view = torch.ones(1 << 20, dtype=torch.complex64).conj()
    with torch.profiler.profile(profile_memory=True) as profile:
        nd.asarray(view, dtype="complex128")
        like = nd.empty_like(view)
    assert (like.shape, like.dtype) == (view.shape, nd.complex64)
    assert 0 < max(event.cpu_memory_usage for event in profile.events()) < view.nbytes / 8


def test_the_rule_of_dtype_holds_for_a_lazy_view():
    with pytest.raises(TypeError, match="would lose"):
        nd.asarray(lazy_views((2, 2))[0], dtype="float32")
