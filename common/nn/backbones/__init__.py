"""The backbones that an architecture can name."""

from .base import Backbone
from .image_cnn import ImageCnn
from .mlp import Mlp
from .series_cnn import SeriesCnn

BACKBONES: dict[str, type[Backbone]] = {
    "series_cnn": SeriesCnn,
    "image_cnn": ImageCnn,
    "mlp": Mlp,
}
