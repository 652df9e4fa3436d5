"""Networks need torch, which not every machine can have. Nothing else in the package does."""

from importlib.util import find_spec

LIBRARIES = ("torch", "stable_baselines3", "sb3_contrib")
NO_TORCH = (
    "training or opening a network needs torch and sb3-contrib, which are not installed. They are "
    "left out on an Intel Mac, where torch has no current build. solve, fit, power and experiment "
    "work without them"
)


def require_torch() -> None:
    for name in LIBRARIES:
        if find_spec(name) is None:
            raise ModuleNotFoundError(NO_TORCH, name=name)
