from .adaptation import adapt as adapt
from .inspection import inspect as inspect
from .link import join as join
from .link import pull as pull
from .methods.base import Method as Method
from .prediction import evaluate as evaluate
from .prediction import predict as predict
