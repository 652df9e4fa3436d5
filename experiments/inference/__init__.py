"""From a hierarchical log density to draws, evidence and diagnostics. It knows nothing of bounds.

Start at `infer`. `hierarchy` is the log density and `sites` its Gaussian stand-in. `approach` finds
a first one, through `climbing` and `peaks`. `chain` and `moments` refine it, `pair` compares two
chains, `evidence` measures what they miss, and `posterior` draws from them. `nuts` draws from the
same density by MCMC, and `laplace` is a short cut for one subject with very many trials.
"""
