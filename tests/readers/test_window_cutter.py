"""Chunks of any size give the windows of the whole signal."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import resample_poly

from sourcefree.common.data.readers.signals import Resampler
from sourcefree.common.data.readers.window_cutter import WindowCutter

RATIOS = [Fraction(*each) for each in ((1, 1), (1, 2), (5, 3), (25, 64), (4, 1), (125, 126))]


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.sampled_from(RATIOS),
    st.integers(1, 90),
    st.lists(st.tuples(st.integers(0, 600), st.integers(1, 40), st.booleans()), max_size=5),
    st.lists(st.integers(0, 600), max_size=30),
)
def test_chunks_change_nothing(ratio, stride, damage, cuts):
    signals = 9 + np.random.default_rng(0).normal(size=(2, 600)).astype(np.float32)
    for start, length, is_idle in damage:
        if is_idle:
            signals[:, start : start + 4 * length] = 0
        else:
            signals[start % 2, max(0, start - 20) : max(0, start - 20) + length] = np.nan
    whole, chunked = (WindowCutter([ratio] * 2, [1, 2], 60, stride) for _ in range(2))
    expected = whole.push(signals, is_final=True)
    parts = [chunked.push(chunk, is_final=False) for chunk in np.split(signals, sorted(cuts), 1)]
    parts.append(chunked.push(signals[:, :0], is_final=True))
    for actual, values in zip(zip(*parts, strict=True), expected, strict=True):
        assert np.array_equal(np.concatenate(actual), values)
    assert chunked.count_repairs() == whole.count_repairs()


@pytest.mark.parametrize("ratio", RATIOS[1:])
def test_resampling_agrees_with_scipy_and_keeps_a_constant(ratio):
    values = np.random.default_rng(0).normal(size=501).astype(np.float32)
    expected = resample_poly(values, ratio.numerator, ratio.denominator, padtype="edge")
    assert Resampler(ratio).push(values, is_final=True) == pytest.approx(expected, abs=0.01)
    assert not np.ptp(Resampler(ratio).push(np.full(99, 9.81, np.float32), is_final=True))
