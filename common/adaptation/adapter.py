"""The one adapter behind `adapt`, the estimator, the node, a fleet's clients and drift."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self, TypedDict, Unpack

import numpy as np
import torch

from ..config.recipes import PolicyStep, Recipe
from ..config.schema import Label
from ..data.loader import WindowLoader
from ..data.windows import Windows
from ..device import Device, resolve_device
from ..errors import InputError
from ..model import Model
from ..nn.network import Network
from ..nn.ood import NO_SIGNAL, is_constant
from ..training.checkpoints import Checkpoints
from .methods.registry import compute_code_digest, find_method, validate_task
from .policy import Target
from .runner import PolicyRunner, StageOutcome, explain_outcomes

AUTO_CAPACITY = 2000  # windows that `auto` uses; its neighbour graph is dense


class AdaptationOptions(TypedDict, total=False):
    """Each key is the option of `client adapt` of the same name. None is the recipe's value."""

    method: str  # `auto` by default
    classes: str | Sequence[Label] | None  # that the data holds: `all`, or their names
    epochs: int | None
    alpha: float | None
    mask_ratio: float | None
    seed: int  # 0 by default
    device: Device  # `auto` by default


def validate_options(options: AdaptationOptions) -> None:
    """Refuse an unknown method or device, and an option that the method would ignore."""
    resolve_device(options.get("device", "auto"))
    if (method := options.get("method", "auto")) not in ("auto", "none"):
        find_method(method)
    imputes = method in ("auto", "mapu") or method.endswith("+imputation")
    is_used = {"epochs": method != "none", "alpha": imputes or "+" in method, "mask_ratio": imputes}
    is_used["classes"] = method != "none"
    for name, used in is_used.items():
        if options.get(name) is not None and not used:
            raise InputError(
                f"--{name.replace('_', '-')} has no effect on the method {method!r}",
                "Leave it out, or choose a method that uses it, such as mapu",
            )


@dataclass(frozen=True, eq=False)
class AdapterOutput:
    model: Model
    method: str  # `none` where the given model was kept
    reason: str
    losses: list[float] = field(repr=False)
    stages: tuple[StageOutcome, ...] = field(repr=False)  # of `auto`


class Adapter:
    """Holds a model and a buffer of target windows, and returns an adapted model on request.

    `recipe` replaces the model's own. The buffer keeps the `capacity` windows with the lowest
    hashes, so the order in which they arrive changes nothing.
    """

    def __init__(
        self,
        model: Model,
        recipe: Recipe | None = None,
        capacity: int | None = None,
        **options: Unpack[AdaptationOptions],
    ) -> None:
        self.model, self.method = model, options.get("method", "auto")
        validate_task(self.method, model.config)
        self._seed, self._device = options.get("seed", 0), options.get("device", "auto")
        overrides = {"alpha": options.get("alpha"), "target.mask_ratio": options.get("mask_ratio")}
        recipe = (recipe or model.recipe).with_epochs(options.get("epochs"))
        self._recipe = recipe.with_overrides({k: v for k, v in overrides.items() if v is not None})
        self._capacity = capacity or (AUTO_CAPACITY if self.method == "auto" else None)
        self._declared_classes = _parse_classes(options.get("classes"), model.config.classes)
        self._parts: list[np.ndarray] = []
        self._buffered_count = 0
        self.window_count = 0  # added so far, including those that the buffer dropped

    def add_windows(self, windows: Windows) -> Self:
        """Windows that hold no signal are left out."""
        if (is_dead := is_constant(torch.from_numpy(windows.samples)).numpy()).any():
            network = self.model.get_shared_network(self._device)
            loader = WindowLoader(windows.take(is_dead), resolve_device(self._device))
            (status,) = loader.map(lambda samples: [network.compute_output(samples).status])
            is_dead[is_dead] = (status == NO_SIGNAL).cpu().numpy()
            windows = windows.take(~is_dead)
        self.window_count += len(windows)
        self._parts.append(windows.samples)
        self._buffered_count += len(windows)
        if self._capacity and self._buffered_count > 2 * self._capacity:
            self.get_windows()
        return self

    def get_windows(self) -> Windows:
        """Reduce the buffer to its capacity, and return it in an order that its content decides."""
        samples = self._parts[0] if len(self._parts) == 1 else np.concatenate(self._parts)
        windows = Windows(samples).shuffle_by_content(self._capacity)
        self._parts, self._buffered_count = [windows.samples], len(windows)
        return windows

    def adapt(self, checkpoints: Checkpoints | None = None) -> AdapterOutput:
        """Adapt the given model, and never an earlier result, to the windows in the buffer."""
        reason = f"the method {self.method} was asked for"
        if self.method == "none":
            return AdapterOutput(self.model, "none", reason, [], ())
        if not self.window_count:
            return AdapterOutput(self.model, "none", "the data holds no signal", [], ())
        if self.window_count == 1 and self.model.config.is_table:  # batch norm needs two values
            return AdapterOutput(self.model, "none", "one row is too few to adapt to", [], ())
        runner = self.create_runner(checkpoints)
        if self.method == "auto":
            result, outcomes = runner.run(self._recipe.policy)
            reason = explain_outcomes(outcomes, is_adapted=result.network is not runner.network)
        else:
            result, outcomes = runner.run_method(find_method(self.method)), ()
        if result.network is runner.network:
            return AdapterOutput(self.model, "none", reason, [], outcomes)
        adapted = self.model.with_network(result.network, self.method)
        return AdapterOutput(adapted, self.method, reason, list(result.losses), outcomes)

    def compare_policies[Key](
        self, policies: Mapping[Key, Sequence[PolicyStep]]
    ) -> dict[Key, Network]:
        """Return the network that each policy gives. Equal results are one object."""
        if not self.window_count:
            return dict.fromkeys(policies, self.model.get_shared_network(self._device))
        runner = self.create_runner()
        return {key: runner.run(policy)[0].network for key, policy in policies.items()}

    def create_runner(self, checkpoints: Checkpoints | None = None) -> PolicyRunner:
        device, model = resolve_device(self._device), self.model
        windows, code_digest = self.get_windows(), compute_code_digest(self.method)
        declared = self._declared_classes
        target = Target(
            windows,
            WindowLoader(windows, device),
            list(map(str, model.config.classes)),
            self._recipe.scale_to(self.window_count),
            checkpoints or Checkpoints(),
            (model.manifest.digest, self.method, code_digest, self._seed, device, declared),
            None if declared is None else torch.tensor(declared, device=device),
        )
        return PolicyRunner(model.get_shared_network(device), target, self._seed)


def _parse_classes(text: str | Sequence[Label] | None, known: Sequence[Label]) -> list[bool] | None:
    """Return a mask of `known`."""
    if text is None:
        return None
    names = list(map(str, known))
    if isinstance(text, str):
        text = [text] if text in names else names if text == "all" else text.split(",")
    declared = {name if (name := str(each)) in names else name.strip() for each in text}
    if unknown := (declared or {""}) - set(names):
        raise InputError(
            f"--classes names {min(unknown)!r}, which is no class of the model",
            f"Use all, or some of {', '.join(map(repr, names[:20]))}",
        )
    return [name in declared for name in names]
