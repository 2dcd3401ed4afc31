"""A vendor's own network as data: lists of named operations, with the shapes of their tensors."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, StrictBool, StrictFloat, StrictInt, StrictStr, model_validator

from .schema import Record

MAX_NODES = 4096  # in one program
MAX_VALUES = 2**28  # in all tensors; as float32, the limit of a model file

# `%3` is the result of the third node, and `%0` the input. `$3` is a tensor, and `*3` is three
# times the batch size. Any other text is a keyword, such as a padding mode or a dtype.
_Text = Annotated[StrictStr, Field(pattern=r"^([%$*]\d{1,8}|[A-Za-z0-9_,.> -]{1,64})$")]
_Integer = Annotated[StrictInt, Field(ge=-(2**31), le=2**31)]
Scalar = StrictBool | _Integer | StrictFloat | _Text | None
Argument = Scalar | Annotated[tuple[Scalar, ...], Field(max_length=256)]
_Word = Annotated[str, Field(pattern=r"^\w{1,40}(\.\w{1,40})?$")]
_Size = Annotated[int, Field(ge=1, le=2**24)]


class TensorSpec(Record):
    shape: tuple[_Size, ...] = Field(max_length=8)
    kind: Literal["parameter", "buffer", "integers"]


class Node(Record):
    operation: _Word
    arguments: dict[_Word, Argument] = Field(max_length=16)

    def list_references(self, prefix: str) -> list[int]:
        values = (
            each
            for value in self.arguments.values()
            for each in (value if isinstance(value, tuple) else [value])
        )
        return [int(each[1:]) for each in values if isinstance(each, str) and each[0] == prefix]


class Program(Record):
    """A function of one tensor. Its result is that of its last node."""

    tensors: tuple[TensorSpec, ...] = Field(max_length=MAX_NODES)
    nodes: tuple[Node, ...] = Field(min_length=1, max_length=MAX_NODES)

    @model_validator(mode="after")
    def _validate_references(self) -> Self:
        used_tensors = set()
        for index, node in enumerate(self.nodes):
            if max(node.list_references("%"), default=0) > index:
                raise ValueError(f"node {index + 1} takes the result of a later node")
            used_tensors.update(node.list_references("$"))
        if used_tensors != set(range(len(self.tensors))):
            raise ValueError("`nodes` must take each of `tensors`, and no other")
        return self


class Graph(Record):
    encoder: Program  # from raw windows to a sequence of (steps, batch, width)
    pooling: Program  # from that sequence to (batch, feature_count)
    classifier: Program  # from those features to logits
    steps: int = Field(ge=1, le=2**13)
    width: int = Field(ge=1, le=2**16)
    feature_count: int = Field(ge=1, le=2**16)

    @property
    def programs(self) -> tuple[Program, Program, Program]:
        return self.encoder, self.pooling, self.classifier

    @model_validator(mode="after")
    def _validate_size(self) -> Self:
        shapes = (spec.shape for program in self.programs for spec in program.tensors)
        if sum(map(math.prod, shapes)) > MAX_VALUES:
            raise ValueError(f"the tensors have over {MAX_VALUES:,} values")
        return self
