"""Masking: the input of the imputation task."""

import torch
from torch import Tensor

from ..config.model_config import is_table_shape
from ..config.recipes import BLOCKS


def mask_blocks(samples: Tensor, ratio: float = 1 / BLOCKS) -> Tensor:
    """Zero `ratio` of eight time blocks. Each channel draws its own, and the batch shares them.

    Where the length is no multiple of eight, blocks differ in length by one step. Where the ratio
    is no multiple of an eighth, one block is zeroed in part.

    A feature table has no time axis, so each value is zeroed with the probability `ratio`.
    """
    if is_table_shape(samples.shape[1:]):
        return samples * (torch.rand_like(samples) >= ratio)
    channels, length = samples.shape[1], samples.shape[-1]
    rank = torch.rand(channels, BLOCKS, device=samples.device).argsort(1)
    time = torch.arange(length, device=samples.device) * BLOCKS
    shown = rank[:, time // length] * length + time % length >= ratio * BLOCKS * length
    return samples * (shown[:, None] if samples.dim() == 4 else shown)  # an image loses columns
