"""What a network is made of, what it takes and which classes it tells apart."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from operator import not_
from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from .graph import Graph
from .schema import (
    MAX_CHANNELS,
    MAX_CLASSES,
    MAX_LENGTH,
    ChannelIndex,
    Name,
    RecipeName,
    Record,
    Text,
    Width,
)


class Architecture(Record):
    """The sizes from which the installed code builds a network."""

    filters: tuple[Width, ...] = Field(min_length=3, max_length=5)
    kernel: Width
    stride: Width
    dropout: float = Field(ge=0, lt=1)
    front: Literal["raw", "shape", "spectrum"] = "raw"
    frame: int = Field(default=2, ge=2, le=4096)  # the steps in one spectrum
    pooled_steps: Width = 1
    members: int = Field(default=1, ge=1, le=32)
    norm: Literal["batch", "group"] = "batch"
    # Format 1 has none of the fields that are excluded at their default.
    backbone: Name | None = Field(default=None, exclude_if=not_)  # by default, a convolutional one
    fixed_members: bool = Field(default=False, exclude_if=not_)

    @property
    def min_parameter_count(self) -> int:
        """A lower bound, whatever the data."""
        inner = sum(inputs * outputs for inputs, outputs in pairwise(self.filters))
        return self.members * 8 * (inner + self.filters[-1] ** 2)


class InputSpec(Record):
    """How the vendor read its recordings, so that a client need pass only its files."""

    units: tuple[Text, ...] = Field(default=(), max_length=MAX_CHANNELS)
    stride: int | None = Field(default=None, ge=1, le=MAX_LENGTH)
    # Where unnamed channels were chosen by number: out of how many, and which.
    offered: int | None = None
    chosen: tuple[ChannelIndex, ...] = Field(default=(), max_length=MAX_CHANNELS)
    # The titles of a table's columns.
    label: Text | None = None
    time: Text | None = None
    group: Text | None = None
    # Pairs of a label and the other label that it counts as.
    label_map: tuple[tuple[Text, Text], ...] = Field(
        default=(), max_length=MAX_CLASSES, exclude_if=not_
    )


def make_channel_names(channels: int) -> tuple[str, ...]:
    """What a model calls channels that its data left unnamed."""
    return tuple(f"channel-{index}" for index in range(channels))


def is_table_shape(window_shape: Sequence[int]) -> bool:
    """Whether windows are the rows of a feature table: a channel for each feature, and one step."""
    return tuple(window_shape[1:]) == (1,)


class ModelConfig(Record):
    recipe: RecipeName
    architecture: Architecture
    channels: tuple[Text, ...] = Field(min_length=1, max_length=MAX_CHANNELS)
    vectors: tuple[tuple[ChannelIndex, ...], ...] = ()  # the channels that are one x, y and z
    classes: tuple[int | Text, ...] = Field(min_length=2, max_length=MAX_CLASSES)
    window_length: int = Field(ge=1, le=MAX_LENGTH)
    image_height: Width | None = None  # with it, a window is an image, and its length the width
    sample_rate: float | None = Field(default=None, gt=0)
    input_spec: InputSpec = Field(
        default=InputSpec(), validation_alias="intake", serialization_alias="intake"
    )
    generator: tuple[Width, Width] | None = None  # its components for each class, and their rank
    band: tuple[NonNegativeFloat, PositiveFloat] | None = Field(default=None, exclude_if=not_)  # Hz
    notch: PositiveFloat | None = Field(default=None, exclude_if=not_)  # Hz
    # The vendor's own network, which replaces the one that `architecture` describes.
    graph: Graph | None = Field(default=None, exclude_if=not_)
    # The parts that a client adds. A head has a number of anchors, a rank, and perhaps of labels.
    added_class_count: int = Field(default=0, ge=0, exclude_if=not_)  # the last of `classes`
    calibration_head: tuple[Width, Width, Width] | None = Field(default=None, exclude_if=not_)
    baseline: Width | None = Field(default=None, exclude_if=not_)  # its number of anchors
    alignment: bool = Field(default=False, exclude_if=not_)
    residual_head: tuple[Width, Width] | None = Field(default=None, exclude_if=not_)
    fallback: ModelConfig | None = Field(default=None, exclude_if=not_)  # a model that votes too

    @model_validator(mode="after")
    def _validate_series_parts(self) -> Self:
        has_filter = self.band or self.notch
        if has_filter and not self.sample_rate:
            raise ValueError("`band` and `notch` require `sample_rate`")
        series_parts = self.alignment, self.baseline, self.architecture.fixed_members
        if self.image_height and (has_filter or any(series_parts)):
            raise ValueError(
                "a model of images has no filter, alignment, baseline or fixed members"
            )
        if self.is_table and (has_filter or self.vectors):
            raise ValueError("a model of a feature table has no filter or vectors")
        if (other := self.fallback) and (
            other.fallback
            or (other.window_shape, len(other.classes))
            != (self.window_shape, self.source_class_count)
        ):
            raise ValueError(
                "`fallback` must have the model's windows and classes, and no fallback"
            )
        if self.graph and self.architecture.members > 1:
            raise ValueError("a model with a `graph` has one member")
        if self.source_class_count < 2:
            raise ValueError("`added_class_count` must leave two classes")
        return self

    @property
    def source_class_count(self) -> int:
        return len(self.classes) - self.added_class_count

    def summarize(self) -> dict[str, object]:
        """Return the fields, with a graph reduced to its sizes and its count of each operation."""
        fields = self.model_dump(exclude={"graph", "fallback"})
        fields |= {"fallback": True} if self.fallback else {}
        if graph := self.graph:
            counts = Counter(node.operation for each in graph.programs for node in each.nodes)
            fields["graph"] = graph.model_dump(include={"steps", "width", "feature_count"})
            fields["operations"] = dict(counts.most_common())
        return fields

    @property
    def is_calibrated(self) -> bool:
        return bool(self.calibration_head or self.baseline)

    @property
    def is_table(self) -> bool:
        return is_table_shape(self.window_shape)

    @property
    def window_shape(self) -> tuple[int, ...]:
        height = [self.image_height] if self.image_height else []
        return len(self.channels), *height, self.window_length
