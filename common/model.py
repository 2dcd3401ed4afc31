"""A model file that can predict."""

from pathlib import Path
from typing import NamedTuple, Self
from weakref import WeakKeyDictionary

import numpy as np
import torch

from .config.manifest import FORMAT, Adaptation, Manifest, Privacy
from .config.model_config import ModelConfig
from .config.recipes import Recipe
from .config.schema import MAX_TEXT
from .data.loader import WindowLoader
from .data.windows import Windows
from .device import Device, resolve_device
from .errors import InputError, SourcefreeError
from .nn.backbones import Backbone
from .nn.network import Network
from .serialization.files import StrPath
from .serialization.migrations import get_recipe_values, migrate_tensors
from .serialization.model_file import ModelFile, Tensors, compute_digest
from .serialization.outputs import OutputKind, validate_output_file


def extract_tensors(network: Network) -> Tensors:
    tensors = {name: t.cpu().numpy().copy() for name, t in network.state_dict().items()}
    if not all(np.isfinite(tensor).all() for tensor in tensors.values()):
        raise SourcefreeError(
            "Training diverged, and the model was discarded", "Check the data for extreme values"
        )
    return tensors


def build_network(config: ModelConfig, tensors: Tensors) -> Network:
    """Build the declared network on a copy of `tensors`, which must be exactly its tensors."""
    with torch.device("meta"):  # a false config allocates nothing
        network = Network(config)
    expected = {
        name: (tuple(tensor.shape), str(tensor.dtype).removeprefix("torch."))
        for name, tensor in network.state_dict().items()
    }
    actual = {name: (tensor.shape, tensor.dtype.name) for name, tensor in tensors.items()}
    if differences := sorted(expected.items() ^ actual.items()):
        raise InputError(
            f"The model's tensors differ from its declared architecture at {differences[0][0]!r}",
            "Get the model again from its vendor",
        )
    network.load_state_dict({name: torch.tensor(t) for name, t in tensors.items()}, assign=True)
    return network.eval()


class ModelOutputs(NamedTuple):
    probabilities: np.ndarray  # (windows, classes), in the order of `config.classes`
    novelty: np.ndarray
    status_codes: np.ndarray  # indices into STATUSES


class Model(ModelFile):
    """It is immutable: training changes a `network()`, and makes a new model of it."""

    @classmethod
    def from_network(
        cls, network: Network, name: str, recipe: Recipe, privacy: Privacy | None = None
    ) -> Self:
        """Return a model that is unsigned until it is published. Clients adapt it by `recipe`."""
        tensors = extract_tensors(network)
        fields = {"name": name, "version": 1, "config": network.config, "privacy": privacy}
        return cls(Manifest(**fields, recipe=recipe, digest=compute_digest(tensors)), tensors)

    @classmethod
    def load(cls, source: ModelFile | StrPath) -> Self:
        file = source if isinstance(source, ModelFile) else ModelFile.read(source)
        return file if isinstance(file, cls) else cls(file.manifest, file.tensors, file.signed)

    def save(self, path: StrPath) -> None:
        self.write(validate_output_file(path, OutputKind.MODEL))

    @property
    def config(self) -> ModelConfig:
        return self.manifest.config

    @property
    def recipe(self) -> Recipe:
        return get_recipe_values(self.manifest)

    def with_network(self, network: Network, method: str) -> Self:
        """Return `network` as a model that embeds the signed manifest that it descends from."""
        tensors, earlier = extract_tensors(network), self.manifest.adaptation
        signed = earlier.parent if earlier else self.signed
        method = Path(method).name[:MAX_TEXT]  # the directory of a method's file is private
        update = {"format": FORMAT, "recipe": self.recipe, "digest": compute_digest(tensors)}
        update["config"] = network.config
        update["adaptation"] = signed and Adaptation(method=method, parent=signed)
        return type(self)(self.manifest.model_copy(update=update), tensors)

    def network(self, device: Device = "cpu", *, plain: bool = False) -> Network:
        """A copy as a `torch.nn.Module`, in evaluation mode. Tracing needs the `plain` layers."""
        network = build_network(self.config, migrate_tensors(self)).to(resolve_device(device))
        for module in network.modules():
            if isinstance(module, Backbone):
                module.plain = plain
        return network

    def get_shared_network(self, device: Device = "cpu") -> Network:
        """Return a network that is built once for each device. The caller must not change it."""
        networks = _shared_networks.setdefault(self, {})
        if (device := resolve_device(device)) not in networks:
            networks[device] = self.network(device)
        return networks[device]

    def compute_outputs(self, windows: Windows, device: Device = "auto") -> ModelOutputs:
        network = self.get_shared_network(device := resolve_device(device))
        outputs = WindowLoader(windows, device).map(lambda x: network.compute_output(x)[-3:])
        if not (outputs[0].isfinite().all() and outputs[1].isfinite().all()):
            raise InputError("The data overflows the model", "Check its units for extreme values")
        return ModelOutputs(*(each.cpu().numpy() for each in outputs))

    def compute_probabilities(self, windows: Windows, device: Device = "auto") -> np.ndarray:
        return self.compute_outputs(windows, device).probabilities


# Outside the model, so that pickling or copying one carries no module.
_shared_networks: WeakKeyDictionary[Model, dict[torch.device, Network]] = WeakKeyDictionary()
