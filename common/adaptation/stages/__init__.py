"""The stages that a policy can name."""

from ..policy import AdaptationStage
from .frequency_response import equalize_spectrum, restore_bandwidth
from .guided_mapu import train_on_pseudo_labels
from .mounting import align_gain, align_orientation
from .novelty import fit_novelty_threshold
from .relabelling import relabel_firmly, relabel_gently, relabel_partially, relabel_with_agreement
from .residual import fit_residual_head

ALIGNMENT_STAGES: dict[str, AdaptationStage] = {
    "gain": align_gain,
    "orientation": align_orientation,
    "bandwidth": restore_bandwidth,
    "equalization": equalize_spectrum,
}
# From the first of these on, stages see the familiar windows alone.
RELABELLING_STAGES: dict[str, AdaptationStage] = {
    "firm_relabelling": relabel_firmly,
    "gentle_relabelling": relabel_gently,
    "partial_relabelling": relabel_partially,
    "agreed_relabelling": relabel_with_agreement,
}
STAGES: dict[str, AdaptationStage] = {
    **ALIGNMENT_STAGES,
    **RELABELLING_STAGES,
    "guided_mapu": train_on_pseudo_labels,
    "residual_head": fit_residual_head,
    "novelty_threshold": fit_novelty_threshold,
}
