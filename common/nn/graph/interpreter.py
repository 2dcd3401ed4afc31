"""Runs one program of a graph as a `torch.nn.Module`."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from ...config.graph import Argument, Node, Program
from ...errors import InputError, explain_system_error
from .operations import DTYPES, PLACEMENT_ARGUMENTS, RECURRENT_GATES, get_operation

type Call = Callable[[Node, dict[str, Any]], Any]

_SHAPE_ARGUMENTS = "size", "sizes", "shape", "repeats"  # that may hold the batch size


def call_operation(node: Node, arguments: dict[str, Any]) -> Any:
    return get_operation(node.operation)[0](**arguments)


class Interpreter(nn.Module):
    """Its tensors are named by their indices. `batch_axis` is that of its input."""

    def __init__(self, program: Program, batch_axis: int = 0) -> None:
        super().__init__()
        self.program, self.batch_axis = program, batch_axis
        for index, spec in enumerate(program.tensors):
            tensor = torch.zeros(spec.shape, dtype=torch.int64 if spec.kind == "integers" else None)
            if spec.kind == "parameter":
                self.register_parameter(str(index), nn.Parameter(tensor))
            else:
                self.register_buffer(str(index), tensor)
        self._norm_batch_count: int | None = None
        last_uses = {
            i: n for n, node in enumerate(program.nodes) for i in node.list_references("%")
        }
        self._released: list[list[int]] = [[] for _ in program.nodes]
        for index, node_index in last_uses.items():
            self._released[node_index].append(index)

    def load_tensors(self, tensors: Sequence[Tensor]) -> Self:
        self.load_state_dict({str(index): tensor for index, tensor in enumerate(tensors)})
        return self

    def reset_norms(self) -> None:
        """Make each batch norm average its statistics over the batches until the next `eval`."""
        self._norm_batch_count = 0

    def train(self, mode: bool = True) -> Self:
        self._norm_batch_count = None
        return super().train(mode)

    def forward(self, inputs: Tensor) -> Tensor:
        try:
            return self.run_nodes(inputs, call_operation)
        except (RuntimeError, IndexError, TypeError, ValueError) as error:
            if explain_system_error(error):
                raise
            raise InputError(
                f"The model's graph cannot run: {str(error).partition('\n')[0]:.200}",
                "Tell its vendor",
            ) from error

    def run_nodes(self, inputs: Tensor, call: Call) -> Any:
        results, batch_size = [inputs], inputs.shape[self.batch_axis]
        # Frozen layers keep their statistics, and drop nothing.
        is_training = self.training and any(each.requires_grad for each in self.parameters())

        if self._norm_batch_count is not None:
            self._norm_batch_count += 1

        def resolve(name: str, value: Argument) -> Any:
            if isinstance(value, tuple):
                return [resolve(name, each) for each in value]
            if not isinstance(value, str):
                return value
            if value[0] == "%":
                return results[int(value[1:])]
            if value[0] == "$":
                return getattr(self, str(int(value[1:])))
            if value[0] == "*" and name in _SHAPE_ARGUMENTS:
                return batch_size * int(value[1:])
            return float(value) if value in ("inf", "-inf") else value

        for node, released in zip(self.program.nodes, self._released, strict=True):
            arguments = {name: resolve(name, value) for name, value in node.arguments.items()}
            if is_averaging := bool(self._norm_batch_count and node.operation == "batch_norm"):
                arguments["momentum"] = 1 / (self._norm_batch_count or 1)
            _complete_arguments(node, arguments, inputs.device, is_training or is_averaging)
            results.append(call(node, arguments))
            for index in released:
                results[index] = inputs
        return results[-1]


def _complete_arguments(
    node: Node, arguments: dict[str, Any], device: torch.device, is_training: bool
) -> None:
    """Add what depends on the client: the device, and whether the network is being trained."""
    names = get_operation(node.operation)[1]
    if unknown := arguments.keys() - (set(names) - PLACEMENT_ARGUMENTS):
        raise ValueError(f"{node.operation} takes no argument {min(unknown)!r}")
    if arguments.get("dtype") is not None:
        if (dtype := DTYPES.get(str(arguments["dtype"]))) is None:
            raise ValueError(f"{arguments['dtype']!r:.40} is no allowed dtype")
        arguments["dtype"] = dtype
    if "device" in names:
        arguments["device"] = device
    if "cudnn_enabled" in names:
        arguments["cudnn_enabled"] = True
    if node.operation in RECURRENT_GATES:
        arguments["dropout"] = arguments.get("dropout", 0.0) * is_training
        arguments["train"] = torch.is_grad_enabled()  # cuDNN passes no gradient otherwise
    elif "train" in names:
        arguments["train"] = is_training
    elif node.operation == "batch_norm" and arguments.get("running_mean") is not None:
        samples = arguments["input"]
        arguments["training"] = is_training and samples.numel() > samples.shape[1]
