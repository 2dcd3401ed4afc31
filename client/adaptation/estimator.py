"""Adaptation as a scikit-learn estimator."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from ...common.adaptation.adapter import AUTO_CAPACITY, Adapter, validate_options
from ...common.config.schema import Label
from ...common.data.readers import Data, read_windows
from ...common.model import Model
from ...common.serialization.files import StrPath
from ..inference.api import predict
from ..inference.input_validation import check_scales
from ..source_model import load_source_model
from .api import adapt
from .pipeline import adapt_windows


class AdaptedClassifier(ClassifierMixin, BaseEstimator):
    """A vendor's model that `fit` adapts to unlabelled data. The parameters are `adapt`'s."""

    def __init__(
        self,
        model: Model | StrPath,
        *,
        home: StrPath | None = None,
        method: str = "auto",
        classes: str | Sequence[Label] | None = None,
        epochs: int | None = None,
        alpha: float | None = None,
        mask_ratio: float | None = None,
        seed: int = 0,
        device: str = "auto",
    ) -> None:
        self.model = model
        self.home = home
        self.method = method
        self.classes = classes
        self.epochs = epochs
        self.alpha = alpha
        self.mask_ratio = mask_ratio
        self.seed = seed
        self.device = device

    def fit(self, X: Data, y: object = None) -> Self:
        """`y` is ignored: adaptation never sees a label."""
        adapter = self._start_adapter(load_source_model(self.model, self.home))
        done = adapt(adapter.model, X, home=self.home, **self._get_options())
        adapter.add_windows(done.before.windows)
        self.model_, self.summary_ = done.model, done.summary()
        return self

    def partial_fit(self, X: Data, y: object = None) -> Self:
        """Add `X` to a bounded sample of all data so far, to which the vendor's model is adapted.

        That is done when the model is next used, so many small batches cost one adaptation.
        """
        adapter = getattr(self, "_adapter", None)
        adapter = adapter or self._start_adapter(load_source_model(self.model, self.home))
        adapter.add_windows(check_scales(read_windows(X, adapter.model.config), adapter.model))
        self._is_incremental = True
        for name in ("model_", "summary_"):
            vars(self).pop(name, None)
        return self

    def __getattr__(self, name: str) -> Any:
        if name not in ("model_", "summary_") or not (adapter := vars(self).get("_adapter")):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        if not adapter.window_count:
            self.model_, self.summary_ = adapter.model, {"method": "none", "windows": 0}
        else:
            options = self._get_options()
            done = adapt_windows(
                adapter.model, adapter.get_windows(), options, self.home, None, None
            )
            self.model_, self.summary_ = done.model, done.summary()
        return vars(self)[name]

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the client's windows only if `partial_fit` was called."""
        state: Any = super().__getstate__()
        return state if state.get("_is_incremental") else state | {"_adapter": None}

    def _get_options(self) -> Any:
        return {k: v for k, v in self.get_params(deep=False).items() if k not in ("model", "home")}

    def _start_adapter(self, source_model: Model) -> Adapter:
        validate_options(options := self._get_options())
        self._adapter = Adapter(source_model, None, AUTO_CAPACITY, **options)
        self.classes_, self._is_incremental = np.array(source_model.config.classes), False
        return self._adapter

    def predict_proba(self, X: Data) -> np.ndarray:
        check_is_fitted(self)
        return predict(self.model_, X, device=self.device).probabilities

    def predict(self, X: Data) -> np.ndarray:
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]
