"""Methods by name: `shot`, `nrc+jigsaw`, `mapu`, or `my_file.py:MyMethod+rotation`."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from traceback import extract_tb

from torch import Tensor

from ...config.model_config import ModelConfig
from ...config.recipes import TargetSettings
from ...errors import InputError
from ...nn.member import Member, Output
from ...serialization.files import require_file
from ...training.objective import Batch, Objective
from .auxiliary_tasks import Imputation, Jigsaw, Rotation, Task
from .base import Method
from .method_file import MethodFile
from .neighbours import Aad, Nrc
from .shot import Shot

METHODS: dict[str, type[Method]] = {"shot": Shot, "nrc": Nrc, "aad": Aad}
TASKS: dict[str, type[Task]] = {"imputation": Imputation, "rotation": Rotation, "jigsaw": Jigsaw}

ObjectiveFactory = Callable[[Member, TargetSettings], Objective]


def find_method(name: str) -> ObjectiveFactory:
    base, _, last = ("shot+imputation" if name == "mapu" else name).rpartition("+")
    if not (base and last in TASKS):
        return _find_base_method(name)
    method, task = _find_base_method(base), TASKS[last]
    return lambda member, settings: task(method(member, replace(settings, shot=settings.mapu)))


def validate_task(name: str, config: ModelConfig) -> None:
    """Refuse a method whose auxiliary task is undefined for the model's data."""
    base, _, last = name.rpartition("+")
    if config.is_table and base and last in TASKS and TASKS[last].requires_time_axis:
        raise InputError(
            f"The task +{last} reorders time steps, and a feature table has none",
            f"Use {base} or {base}+imputation",
        )


def _find_base_method(name: str) -> type[Method]:
    if name in METHODS:
        return METHODS[name]
    path, _, attribute = name.rpartition(":")
    if not path.endswith(".py"):
        raise InputError(
            f"There is no method {name!r}",
            f"Use auto, mapu, none, or one of {', '.join(METHODS)} or FILE.py:CLASS, "
            f"alone or followed by +{' or +'.join(TASKS)}",
        )
    method_file = _load_method_file(path)
    found = method_file.namespace.get(attribute)
    if not (isinstance(found, type) and issubclass(found, Method)):
        raise InputError(
            f"{path} has no method {attribute!r}", "Name a subclass of sourcefree.client.Method"
        )
    method = _wrap_user_method(found, Path(path))
    for hook in ("__init__", "begin_epoch", "parameters", "loss"):  # each can hold an import
        setattr(method, hook, method_file.activate()(getattr(method, hook)))
    return method


def _load_method_file(path: str) -> MethodFile:
    file = require_file(path)
    try:
        return MethodFile(file)
    except Exception as error:
        raise InputError(f"{path} fails with {error!r}", "Run it with python to see why") from error


def _wrap_user_method(method: type[Method], file: Path) -> type[Method]:
    """The user's own method, with its mistakes named by line."""

    class UserMethod(method):
        capturable = vars(method).get("capturable", False)  # an inherited flag proves nothing

        def loss(self, output: Output, batch: Batch) -> Tensor:
            try:
                loss = super().loss(output, batch)
            except Exception as error:
                own = [f.lineno for f in extract_tb(error.__traceback__) if f.filename == str(file)]
                where = f"{file}, line {own[-1]}," if own else file
                raise InputError(f"{where} fails with {error!r:.200}", "Mend its `loss`") from error
            if not (isinstance(loss, Tensor) and loss.numel() == 1 and loss.requires_grad):
                raise InputError(
                    f"The loss in {file} is not one number that depends on `output`",
                    "Return a tensor, such as a mean over the batch",
                )
            return loss

    return UserMethod


def compute_code_digest(name: str) -> bytes:
    """Return a digest of a user's method file and its local imports, or b"" for a built-in."""
    return _load_method_file(name.rpartition(":")[0]).digest if ":" in name else b""
