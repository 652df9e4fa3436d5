"""How the likelihood's loops are compiled."""

from hetevidence_gym.compiling import compiler

compiled = compiler(
    nogil=True, error_model="numpy", fastmath={"reassoc", "contract", "arcp", "nsz"}
)
