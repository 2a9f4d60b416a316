"""Makes Transformers save and load converted models, without importing it."""

import sys
import warnings
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

METHOD = "torch_spmm"  # the `quant_method` in a saved configuration
_MODELS = "transformers.modeling_utils"


def _join() -> None:
    """A failure must not keep anyone from using Transformers. It then refuses our files."""
    version = sys.modules["transformers"].__version__
    if int(version.partition(".")[0]) < 5:
        return
    try:
        from . import loading, saving

        loading.register()
        saving.register()
    except Exception as error:
        message = f"torch_spmm cannot save or load models with Transformers {version}: {error!r}"
        warnings.warn(message, stacklevel=2)


class _JoiningLoader:
    """Another loader, which joins Transformers once it has run its module."""

    def __init__(self, loader: Any) -> None:  # noqa: ANN401
        self._loader = loader

    def __getattr__(self, name: str) -> Any:  # noqa: ANN401
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _join()


class _Watcher:
    """An import hook that finds nothing itself. It stays in `sys.meta_path`, as taking it out
    would make an import in another thread skip a finder.
    """

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != _MODELS:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (each.find_spec(name, path, target) for each in later if hasattr(each, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec is not None and spec.loader is not None:
            spec.loader = _JoiningLoader(spec.loader)  # type: ignore[assignment]
        return spec


def join_transformers() -> None:
    """Now if its models have been imported, and else when they are."""
    if _MODELS in sys.modules:
        _join()
    else:
        sys.meta_path.insert(0, _Watcher())
