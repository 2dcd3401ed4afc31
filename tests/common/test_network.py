import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from sourcefree.common.config.model_config import Architecture, ModelConfig
from sourcefree.common.config.recipes import get_recipe
from sourcefree.common.nn.member import Imputer, Member


def test_the_imputer_recurs_over_time_and_never_across_windows(model):
    torch.manual_seed(0)
    member = model.network().list_members()[0]
    sequence = member.encoder(torch.randn(5, 3, 64)).detach()
    assert sequence.shape[1] == 5 != len(sequence)
    nudged = sequence.clone()
    nudged[3, 2] += 1  # step 3 of window 2
    imputer = Imputer(sequence.shape[2])
    changed = (imputer(nudged) != imputer(sequence)).any(2)
    assert changed[3:, 2].all()
    assert not changed[:3].any()
    assert not changed[:, [0, 1, 3, 4]].any()


@given(st.integers(1, 130), st.integers(1, 70))
def test_pooling_is_adaptive_average_pooling(steps, pooled):
    sizes = Architecture(filters=(2, 2, 3), kernel=3, stride=1, dropout=0, pooled_steps=pooled)
    config = ModelConfig(
        recipe="paper", architecture=sizes, channels=("x",), classes=(0, 1), window_length=8
    )
    sequence = torch.randn(steps, 2, 3)
    expected = F.adaptive_avg_pool1d(sequence.permute(1, 2, 0), pooled).flatten(1)
    torch.testing.assert_close(Member(config).classify(sequence).features, expected)


@pytest.mark.parametrize(("length", "kernel"), [(100, 5), (1000, 5), (3750, 25), (9000, 32)])
def test_the_paper_recipe_is_the_one_nearest_in_length(length, kernel):
    assert get_recipe("paper", (3, length)).source.architecture.kernel == kernel
