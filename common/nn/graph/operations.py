"""The allowlist. Each operation is a pure function of its arguments, named as in ATen."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from ...errors import NewerFormatError

_GROUPS = {
    "layers": "linear conv1d conv1d.padding conv2d conv2d.padding conv_transpose1d "
    "conv_transpose2d.input embedding lstm.input gru.input rnn_tanh.input rnn_relu.input "
    "scaled_dot_product_attention",
    "norms": "batch_norm layer_norm group_norm instance_norm rms_norm renorm linalg_vector_norm "
    "_weight_norm",
    "dropout": "dropout feature_dropout alpha_dropout",
    "pooling": "avg_pool1d avg_pool2d max_pool1d max_pool2d adaptive_avg_pool1d "
    "adaptive_avg_pool2d adaptive_max_pool1d adaptive_max_pool2d upsample_nearest1d.vec "
    "upsample_nearest2d.vec upsample_linear1d.vec upsample_bilinear2d.vec",
    "activations": "relu relu6 leaky_relu prelu elu selu celu gelu silu mish glu sigmoid tanh "
    "softplus hardtanh hardsigmoid hardswish log_sigmoid softmax.int log_softmax.int",
    "arithmetic": "add.Tensor sub.Tensor rsub.Scalar mul.Tensor div.Tensor neg abs sign square "
    "sqrt rsqrt reciprocal exp log log1p log10 log2 sin cos erf floor ceil pow.Tensor_Scalar "
    "pow.Scalar pow.Tensor_Tensor clamp clamp_min clamp_max maximum minimum nan_to_num "
    "matmul mm bmm baddbmm einsum",
    "masks": "eq.Scalar ne.Scalar gt.Scalar ge.Scalar lt.Scalar le.Scalar eq.Tensor gt.Tensor "
    "lt.Tensor logical_not bitwise_not where.self where.ScalarOther where.ScalarSelf "
    "masked_fill.Scalar triu tril",
    "reductions": "sum.dim_IntList mean.dim var.dim var.correction std.dim std.correction amax "
    "amin max.dim min.dim logsumexp cumsum diff",
    "shapes": "reshape flatten.using_ints unflatten.int squeeze.dim squeeze.dims unsqueeze permute "
    "transpose.int t mT movedim.int expand repeat slice.Tensor narrow select.int index_select "
    "cat stack pad flip roll unfold to.dtype getitem",
    "spectra": "fft_rfft fft_irfft fft_fft fft_ifft stft stft.center view_as_real real imag",
    "constants": "zeros ones full arange arange.start arange.start_step linspace eye hann_window "
    "zeros_like ones_like",
}
OPERATIONS = frozenset(name for names in _GROUPS.values() for name in names.split())
RECURRENT_GATES = {"lstm.input": 4, "gru.input": 3, "rnn_tanh.input": 1, "rnn_relu.input": 1}
DTYPES = {name: getattr(torch, name) for name in ("float32", "float64", "int64", "int32", "bool")}
# The client decides where tensors live and how they are laid out.
PLACEMENT_ARGUMENTS = frozenset(
    {"device", "layout", "pin_memory", "memory_format", "non_blocking", "copy", "cudnn_enabled"}
)


def _get_item(results: tuple[Tensor, ...], index: int) -> Tensor:
    return results[index]


def _normalize_weight(v: Tensor, g: Tensor, dim: int = 0) -> Tensor:
    """ATen's fused kernel does not check the shape of `g`."""
    axes = [axis for axis in range(v.dim()) if axis != dim]
    return v * (g / torch.linalg.vector_norm(v, dim=axes, keepdim=dim != -1))


_OWN_OPERATIONS = {"getitem": _get_item, "_weight_norm": _normalize_weight}


@cache
def get_operation(name: str) -> tuple[Callable[..., Any], tuple[str, ...]]:
    """Return the function, and the names of its arguments."""
    if name not in OPERATIONS:
        raise NewerFormatError(f"The model needs the operation {name!r}")
    if function := _OWN_OPERATIONS.get(name):
        return function, function.__code__.co_varnames[: function.__code__.co_argcount]
    base, _, overload = name.partition(".")
    operator = getattr(getattr(torch.ops.aten, base), overload or "default")
    return operator, tuple(argument.name for argument in operator._schema.arguments)
