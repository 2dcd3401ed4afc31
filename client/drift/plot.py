"""The plot of real and predicted windows."""

import io
from collections.abc import Sequence

import numpy as np

from ...common.config.model_config import is_table_shape
from ...common.data.windows import Labelled

_MAX_CLASSES = 8


def select_examples(data: Labelled) -> np.ndarray:
    """Return a window for each of the first classes. That of an absent class is NaN."""
    samples, class_count = data.windows.samples, min(len(data.classes), _MAX_CLASSES)
    examples = np.full((class_count, *samples.shape[1:]), np.nan, np.float32)
    targets, rows = np.unique(data.targets, return_index=True)
    examples[targets[targets < class_count]] = samples[rows[targets < class_count]]
    return examples


def render_examples(examples: dict[str, np.ndarray], classes: Sequence[object]) -> bytes:
    """Return a PNG with a row for each snapshot or step, and a column for each class."""
    from matplotlib.figure import Figure

    real = examples["Newest snapshot"]
    is_image = real.ndim == 4
    size = (1 + len(real) * (1.1 if is_image else 1.8), 0.3 + 1.2 * len(examples))
    figure = Figure(size, layout="tight")
    grid = figure.subplots(
        len(examples), len(real), squeeze=False, sharey="none" if is_image else "col"
    )
    low, high = np.fmin.reduce(real, None), np.fmax.reduce(real, None)
    for row, (title, windows) in zip(grid, examples.items(), strict=True):
        for axes, window in zip(row, windows, strict=True):
            if is_image:
                pixels = ((window - low) / max(high - low, 1e-12)).clip(0, 1)
                pixels = pixels.transpose(1, 2, 0) if len(pixels) == 3 else pixels[0]
                axes.imshow(pixels, "gray", vmin=0, vmax=1)
            elif is_table_shape(window.shape):
                axes.plot(window[:, 0], ".-", linewidth=0.6, markersize=2)
                axes.set_yscale("symlog")  # features can differ by orders of magnitude
            else:
                axes.plot(window[:9].T, linewidth=0.6)
            axes.set(xticks=[], yticks=[])
            axes.minorticks_off()
        row[0].set_ylabel("\n".join(title.replace(",", "").rsplit(" ", 1)))
    for axes, name in zip(grid[0], classes, strict=False):
        axes.set_title(str(name)[:16], fontsize="medium", parse_math=False)
    figure.savefig(content := io.BytesIO(), format="png")
    return content.getvalue()
