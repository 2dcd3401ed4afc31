"""The part of a graph that acts as a backbone."""

from torch import Tensor

from ...config.model_config import ModelConfig
from ..backbones import Backbone
from ..standardization import Standardization
from .interpreter import Interpreter


class GraphEncoder(Backbone):
    """The graph takes raw windows, so the vendor's standardisation is undone first."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(len(config.channels), config.architecture)
        assert config.graph
        self.standardization = Standardization(len(config.channels))
        self.layers = Interpreter(config.graph.encoder)

    def forward(self, samples: Tensor) -> Tensor:
        return self.layers(self.standardization.invert(samples))

    def encode_unscaled(self, samples: Tensor, standardization: Standardization) -> Tensor:
        """As `self(standardization(samples))`, but exact where both scale alike."""
        gain = self.standardization.std / standardization.std
        offset = self.standardization.mean - standardization.mean * gain
        return self.layers((samples.movedim(1, -1) * gain + offset).movedim(-1, 1).contiguous())
