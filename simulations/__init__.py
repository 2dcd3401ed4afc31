"""Whatever plays both sides."""

import lazy_loader

# The names are in __init__.pyi. They load on first use, so network commands import no torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
