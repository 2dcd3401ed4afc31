"""A malformed or oversized graph is refused before anything is allocated."""

import json
import random

import pytest
import torch
from pydantic import ValidationError

from sourcefree.common.config.graph import Graph
from sourcefree.common.errors import InputError, NewerFormatError
from sourcefree.common.nn.graph.interpreter import Interpreter
from sourcefree.common.nn.graph.operations import OPERATIONS, get_operation
from sourcefree.common.nn.graph.validation import validate_graph

SHAPE = 3, 16
VALUES = [0, 1, 2, -1, 3, 16, 2**31, -(2**31), 10**6, 0.5, -1.0, 1e300, True, False, None]
VALUES += [
    "%0",
    "%1",
    "%2",
    "$0",
    "$1",
    "*1",
    "*999",
    "inf",
    "bool",
    "int64",
    "same",
    "ab,cd->abcd",
]


def build_program(*nodes, shapes=()):
    return {
        "tensors": [{"shape": shape, "kind": "parameter"} for shape in shapes],
        "nodes": [{"operation": name, "arguments": arguments} for name, arguments in nodes],
    }


def build_graph(*extra_nodes):
    """`extra_nodes` run after the convolution, whose result is `%1`."""
    convolution = "conv1d", {"input": "%0", "weight": "$0", "bias": "$1", "padding": [1]}
    output = "permute", {"self": "%1", "dims": [2, 0, 1]}
    return {
        "encoder": build_program(convolution, *extra_nodes, output, shapes=[[4, 3, 3], [4]]),
        "pooling": build_program(("mean.dim", {"self": "%0", "dim": [0]})),
        "classifier": build_program(("linear", {"input": "%0", "weight": "$0"}), shapes=[[2, 4]]),
        "steps": 16,
        "width": 4,
        "feature_count": 4,
    }


def run_graph(fields):
    graph, values = Graph.model_validate_json(json.dumps(fields)), torch.ones(2, *SHAPE)
    validate_graph(graph, SHAPE, 2)
    for program, batch_axis in zip(graph.programs, (0, 1, 0), strict=True):
        values = Interpreter(program, batch_axis)(values)
    return values


def generate_argument(generator):
    if generator.random() < 0.65:
        return generator.choice(VALUES)
    return generator.choices(VALUES[: generator.choice([6, 9, 99])], k=generator.randrange(4))


def generate_node(generator):
    """Start from plausible arguments, so that many nodes get past the schema."""
    name = generator.choice(sorted(OPERATIONS))
    schema = getattr(get_operation(name)[0], "_schema", None)
    plausible = {
        "Tensor": ["%1", "%1", "$0", "$1"],
        "List[Tensor]": [["%1", "%1"]],
        "bool": [True, False],
    }
    plausible |= {
        "List[int]": [[1], [2], [2, 2], [16], [1, 2, 2]],
        "str": ["reflect", "abc,abd->acd"],
    }
    arguments = {}
    for argument in schema.arguments if schema else ():
        if not argument.has_default_value() or generator.random() < 0.25:
            kind = (
                str(argument.type)
                .removeprefix("Optional[")
                .replace("]]", "]")
                .replace("Tensor]", "Tensor]" if "List" in str(argument.type) else "Tensor")
            )
            is_wild = generator.random() < 0.2
            value = (
                generate_argument(generator)
                if is_wild
                else generator.choice(plausible.get(kind, [1, 2]))
            )
            arguments[argument.name] = value
    return name, {k: v for k, v in arguments.items() if k not in ("cudnn_enabled", "train")}


def test_each_allowed_operation_exists_and_changes_no_argument():
    for name in OPERATIONS:
        schema = getattr(get_operation(name)[0], "_schema", None)
        assert not (schema and schema.is_mutable), name
    assert run_graph(build_graph()).shape == (2, 2)


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ([("from_file", {"filename": "secret"})], "needs the operation 'from_file'"),
        ([("zeros", {"size": [2**31, 2**20]})], "from its weights"),
        ([("repeat", {"self": "%1", "repeats": [1, 2**10, 2**10]})], "for one window"),
        ([("zeros", {"size": ["*1", "*1"]})], "combines the windows"),
        ([("zeros", {"size": [1], "device": "cuda"})], "no argument 'device'"),
        ([("max_pool1d", {"self": "%1", "kernel_size": [2], "stride": [0]})], "must be positive"),
        (
            [("zeros", {"size": [5000, 5000]}), ("mm", {"self": "%2", "mat2": "%2"})],
            "multiplications",
        ),
        ([("relu", {"self": "%2"})], "later node"),
        ([("relu", {"self": "$7"})], "each of `tensors`"),
        ([("relu", {"self": "%1"})] * 5000, "at most 4096"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_graph_is_refused(nodes, cause):
    with pytest.raises((InputError, ValidationError), match=cause) as caught:
        run_graph(build_graph(*nodes))
    assert (caught.type is NewerFormatError) == ("from_file" in cause)


def test_a_random_node_runs_or_is_refused():
    generator, outcomes = random.Random(0), []
    for _ in range(600):
        try:
            outcomes.append(run_graph(build_graph(generate_node(generator))).shape == (2, 2))
        except InputError, ValidationError:
            outcomes.append(False)
    assert 100 < sum(outcomes) < 500
