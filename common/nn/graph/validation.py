"""Checks a graph's shapes, memory and work on the meta device, where nothing is allocated."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from ...config.graph import Graph, Node
from ...errors import InputError, NewerFormatError
from .interpreter import Interpreter, call_operation
from .operations import RECURRENT_GATES

MAX_NODE_VALUES = 2**22  # in one result, for each window
MAX_WINDOW_VALUES = 2**24  # in all results
MAX_SHARED_VALUES = 2**26  # in all results that do not depend on the windows
MAX_MULTIPLICATIONS = 2**33  # for each window

_MAX_RANK = 8
_MAX_RECURRENT_STEPS = 2**16
_BATCH_SIZES = 3, 3072


class _CostCounter:
    """Calls operations on meta tensors, and records the size and the work of each."""

    def __init__(self) -> None:
        self.costs: list[tuple[int, int, bool]] = []  # values, multiplications, is it a view
        self.operation = ""

    def __call__(self, node: Node, arguments: dict[str, Any]) -> Any:
        self.operation = name = node.operation
        if name in RECURRENT_GATES:
            result, scratch, work = _describe_recurrence(RECURRENT_GATES[name], **arguments)
        else:
            _validate_arguments(name, arguments)
            result = call_operation(node, arguments)
            scratch, work = _estimate_work(name, arguments, result)
        outputs = result if isinstance(result, tuple) else [result]
        if not all(each.is_meta and each.numel() and each.dim() <= _MAX_RANK for each in outputs):
            raise ValueError(f"its result is empty, or has over {_MAX_RANK} axes")
        is_view = name == "getitem" or (outputs[0]._is_view() and name != "reshape")
        self.costs.append((scratch + sum(each.numel() for each in outputs), work, is_view))
        return result


def _validate_arguments(name: str, arguments: dict[str, Any]) -> None:
    """Refuse what a kernel would divide by, or loop over, before it checks the shapes."""
    for key in ("stride", "dilation", "kernel_size", "groups", "num_groups", "step", "hop_length"):
        value = arguments.get(key)
        if any(each is not None and not each > 0 for each in _as_list(value)):
            raise ValueError(f"{key} must be positive")
    if name == "diff" and arguments.get("n", 1) > 8:
        raise ValueError("n must be at most 8")
    if name == "einsum" and len(arguments["tensors"]) > 3:
        raise ValueError("it takes at most three tensors")
    if name == "getitem" and not isinstance(arguments["results"], tuple):
        raise ValueError("it takes the results of an operation that has several")


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _estimate_work(name: str, arguments: dict[str, Any], result: Any) -> tuple[int, int]:
    """Return upper bounds on an operation's temporary values and its multiplications."""
    count = (result[0] if isinstance(result, tuple) else result).numel()
    tensors = [t for value in arguments.values() for t in _as_list(value) if isinstance(t, Tensor)]
    first = next((arguments[k] for k in ("batch1", "input", "self") if k in arguments), None)
    inputs = first.numel() if isinstance(first, Tensor) else 0
    if name.startswith("conv"):
        weight = arguments["weight"]
        positions = inputs if "transpose" in name else count
        work = positions * (weight.numel() // weight.shape[0])
        sides, padding = arguments["input"].shape[2 - weight.dim() :], arguments.get("padding", 0)
        margins = ([0] if isinstance(padding, str) else _as_list(padding)) * len(sides)
        growth = math.prod(1 + 2 * m / side for m, side in zip(margins, sides, strict=False))
        # A kernel may copy its padded input, and unfold that in tiles.
        return inputs * int(growth // 4) * 4 + work // weight.shape[0] // 64, work
    if name == "scaled_dot_product_attention":
        query, key, value = (arguments[each] for each in ("query", "key", "value"))
        weights = count // value.shape[-1] * key.shape[-2]
        return weights, weights * (query.shape[-1] + value.shape[-1])
    if name in ("linear", "matmul", "mm", "bmm", "baddbmm"):
        assert isinstance(first, Tensor)
        work = count * first.shape[-1]
        assert isinstance(result, Tensor)
        return work // min(result.shape[-2:] or [1]) * (name == "matmul" and result.dim() > 2), work
    if name == "einsum":
        sizes: Counter[str] = Counter()
        terms = arguments["equation"].replace(" ", "").partition("->")[0].split(",")
        for term, tensor in zip(terms, tensors, strict=True):
            hidden = [f"{-i}" for i in range(tensor.dim() - len(term) + 3)][::-1]
            before, dots, after = term.partition("...")
            letters = [*before, *(hidden if dots else ()), *after]
            sizes |= Counter(dict(zip(letters, tensor.shape, strict=True)))
        work = math.prod(sizes.values())
        return work * (len(tensors) > 2), work
    if "pool" in name:
        kernel = _as_list(arguments.get("kernel_size", 1))
        return 0, 2 * inputs + count * (kernel[0] * kernel[-1] if "2d" in name else kernel[0])
    if name.startswith(("fft", "stft")):
        return 2 * max(inputs, count, arguments.get("n") or 0), 32 * max(inputs, count)
    return 0, max(inputs, count)


def _describe_recurrence(
    gate_count: int,
    input: Tensor,
    hx: Tensor | list[Tensor],
    params: list[Tensor],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> tuple[tuple[Tensor, ...], int, int]:
    """ATen leaves these checks to `nn.LSTM`, and its meta kernel loops over the steps."""
    steps, batch_size, width = input.transpose(0, 1).shape if batch_first else input.shape
    states, direction_count = _as_list(hx), 1 + bool(bidirectional)
    hidden = states[0].shape[-1]
    if not (1 <= num_layers <= 32 and steps * num_layers <= _MAX_RECURRENT_STEPS):
        raise ValueError(f"it has over 32 layers, or {_MAX_RECURRENT_STEPS:,} steps in all")
    rows, shapes = gate_count * hidden, []
    for layer in range(num_layers):
        inputs = direction_count * hidden if layer else width
        shapes += [(rows, inputs), (rows, hidden), *[(rows,)] * 2 * has_biases] * direction_count
    shapes += [(num_layers * direction_count, batch_size, hidden)] * (1 + (gate_count == 4))
    tensors = [*params, *states]
    is_float = all(each.dtype == torch.float32 for each in (input, *tensors))
    if [each.shape for each in tensors] != shapes or not is_float or not 0 <= dropout <= 1:
        raise ValueError("its weights or states have the wrong shapes; projections are not allowed")
    output = input.new_empty(*input.shape[:2], direction_count * hidden)
    scratch = output.numel() * num_layers * gate_count
    return (output, *states), scratch, steps * batch_size * sum(each.numel() for each in params)


def validate_graph(graph: Graph, window_shape: Sequence[int], class_count: int) -> None:
    """Raise InputError unless `graph` maps windows to logits within the limits."""
    _validate_serialized(graph.model_dump_json(), tuple(window_shape), class_count)


@lru_cache(8)
def _validate_serialized(text: str, window_shape: tuple[int, ...], class_count: int) -> None:
    graph, counters = Graph.model_validate_json(text), [_CostCounter() for _ in _BATCH_SIZES]
    for batch_size, counter in zip(_BATCH_SIZES, counters, strict=True):
        sizes = graph.feature_count, class_count
        shapes = [(graph.steps, batch_size, graph.width), *((batch_size, size) for size in sizes)]
        result = torch.empty(batch_size, *window_shape, device="meta")
        for program, batch_axis, shape in zip(graph.programs, (0, 1, 0), shapes, strict=True):
            try:
                with torch.device("meta"), torch.no_grad():
                    result = Interpreter(program, batch_axis).eval().run_nodes(result, counter)
            except NewerFormatError:
                raise
            except Exception as error:  # each operation fails in its own way
                cause = str(error).partition("\n")[0]
                raise _create_error(
                    f"is malformed near {counter.operation!r}: {cause:.200}"
                ) from None
            if not isinstance(result, Tensor) or (result.shape, result.dtype) != (
                shape,
                torch.float32,
            ):
                raise _create_error(f"does not give float32 values of shape {shape}")
    _validate_costs(*(counter.costs for counter in counters))


def _validate_costs(
    small: Sequence[tuple[int, int, bool]], large: Sequence[tuple[int, int, bool]]
) -> None:
    """Each result must be the same for every batch, or grow in proportion to it."""
    window_values = shared_values = work = 0
    for (values, multiplications, is_view), (large_values, large_work, _) in zip(
        small, large, strict=True
    ):
        work += max(multiplications // _BATCH_SIZES[0], large_work // _BATCH_SIZES[1])
        if values == large_values:
            shared_values += values
            continue
        per_window = max(values // _BATCH_SIZES[0], large_values // _BATCH_SIZES[1])
        window_values += per_window * (not is_view)
        if large_values > (values + 1) * _BATCH_SIZES[1] // _BATCH_SIZES[0]:
            raise _create_error("combines the windows of a batch")
        if per_window > MAX_NODE_VALUES:
            raise _create_error(f"has a result of over {MAX_NODE_VALUES:,} values for one window")
    if window_values > MAX_WINDOW_VALUES or shared_values > MAX_SHARED_VALUES:
        raise _create_error(
            f"computes over {MAX_WINDOW_VALUES:,} values for one window, or "
            f"{MAX_SHARED_VALUES:,} from its weights"
        )
    if work > MAX_MULTIPLICATIONS:
        raise _create_error(f"needs over {MAX_MULTIPLICATIONS:,} multiplications for one window")


def _create_error(predicate: str) -> InputError:
    return InputError(f"The network's graph {predicate}", "Its vendor must change the network")
