"""How the likelihood's loops are compiled."""

from hetevidence_gym.compiling import compiler

_OPTIONS = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "arcp", "nsz"},
}
compiled = compiler(**_OPTIONS)
# For what is called at every step, where passing its arguments would cost more than its work.
inlined = compiler(**_OPTIONS, forceinline=True, _nrt=False)
