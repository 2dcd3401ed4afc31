"""Stages that propose pseudo-labels, by moving windows to classes that are predicted too seldom.

That does harm if a class is truly absent, so a policy pairs them with validators.
"""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from ..evidence import Evidence
from ..policy import Candidate, PseudoLabels, Target
from ..sensor_fit import TOO_FEW

_MIN_WINDOWS = 32
_MIN_WINDOWS_PER_CLASS = 5
_FIRM_SHARE = 0.55  # of its expected share, which each class must reach under the gentle pull
_MAJORITY = 0.5
_CLEAR_GROUPS = "the windows form clear groups"


def relabel_firmly(current: Candidate, target: Target) -> Candidate:
    """Nearly force the expected class shares, if a gentle pull already comes close to them."""
    proposal = relabel_gently(current, target)
    if (gentle := proposal.pseudo_labels) is None or current.pseudo_labels:
        return proposal
    evidence = target.get_evidence(current.network)
    is_rare = evidence.is_required & (gentle.shares <= _FIRM_SHARE * evidence.expected_shares)
    if is_rare.any():
        return replace(current, reason=f"the data has little of {target.format_classes(is_rare)}")
    labels = evidence.propagate_labels(evidence.blended_scores, reach=0.9, pull=0.95, bond=2)
    reason = "each class forms a group of its own, in about the vendor's shares"
    pseudo_labels = PseudoLabels(labels, evidence.expected_shares)
    return replace(current, reason=reason, pseudo_labels=pseudo_labels)


def relabel_gently(current: Candidate, target: Target) -> Candidate:
    """Pull toward the expected class shares, and keep the shares that result."""
    reason = "each class forms a group of its own, in shares unlike the vendor's"
    return _propose_labels(current, target, lambda evidence: evidence.gentle_labels, reason)


def relabel_partially(current: Candidate, target: Target) -> Candidate:
    """Move whole groups, with a pull that is too weak to give windows to an absent class."""
    return _propose_labels(current, target, _compute_partial_labels, _CLEAR_GROUPS)


def relabel_with_agreement(current: Candidate, target: Target) -> Candidate:
    """As `relabel_partially`, but a group keeps its prediction unless the model supports the move.

    The class shares alone cannot distinguish a misclassified group from a large class that has
    several clusters, as a feature table often does. So the predicted class must have a mean
    probability under `_MAJORITY`, and the networks must predict the new class under the target's
    norm statistics.
    """

    def compute_labels(evidence: Evidence) -> Tensor:
        labels = _compute_partial_labels(evidence)
        if evidence.declared_classes is not None:
            return labels
        confidence, predictions = evidence.log_probabilities.softmax(1).max(1)
        for old, new in torch.stack([predictions, labels], 1)[predictions != labels].unique(dim=0):
            rows = (predictions == old) & (labels == new)
            is_confirmed = evidence.renormalized[rows].mean(0).argmax() == new
            if confidence[rows].mean() >= _MAJORITY or not is_confirmed:
                labels[rows] = old
        return labels

    return _propose_labels(current, target, compute_labels, _CLEAR_GROUPS)


def _compute_partial_labels(evidence: Evidence) -> Tensor:
    return evidence.propagate_labels(evidence.log_probabilities, reach=0.8, pull=0.7, bond=2)


def _propose_labels(
    current: Candidate, target: Target, compute_labels: Callable[[Evidence], Tensor], reason: str
) -> Candidate:
    if current.pseudo_labels:
        return replace(current, reason="an earlier stage has relabelled the windows")
    required_count = _MIN_WINDOWS_PER_CLASS * int(target.allowed_classes.sum())
    if len(target.windows) < max(_MIN_WINDOWS, required_count):
        return replace(current, reason=TOO_FEW.replace("windows", "familiar windows"))
    labels = compute_labels(target.get_evidence(current.network))
    shares = labels.bincount(minlength=len(target.class_names)) / len(labels)
    return replace(current, reason=reason, pseudo_labels=PseudoLabels(labels, shares))
