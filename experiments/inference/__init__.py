"""From a hierarchical log density to draws, evidence and diagnostics. It knows nothing of bounds.

Start at `infer`. `hierarchy` is the log density and `sites` its Gaussian stand-in. `approach`,
`chain` and `moments` fit that stand-in, `evidence` measures what it misses, and `posterior` draws
from it. `nuts` draws from the same density by MCMC.
"""
