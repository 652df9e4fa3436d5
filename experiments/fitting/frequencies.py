"""How common each model is among subjects, if each subject follows one of them.

This is random-effects model selection (Stephan et al. 2009), with the exceedance probability
protected against the chance that all models are equally common (Rigoux et al. 2014).

Its usual variational solution gives every subject to whichever of two near-equal models leads by a
hair, and is sure of it. So the posterior is sampled here, by sequential Monte Carlo.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, softmax

from hetevidence_gym.evidence import Floats

_PARTICLES, _FOR_MEMBERSHIP = 20_000, 500


@dataclass(frozen=True)
class Frequencies:
    frequency: Floats
    protected_exceedance: Floats  # the chance that the model is the commonest
    membership: Floats  # (subjects, models)


def model_frequencies(evidence: Floats) -> Frequencies:
    """From log evidence, (subjects, models). The prior counts as one subject, spread evenly."""
    rng, models = np.random.default_rng(0), evidence.shape[1]
    if models == 1:
        return Frequencies(np.ones(1), np.ones(1), np.ones_like(evidence))
    likelihoods = softmax(evidence, axis=1)
    # Sorted, so that the order in which models and subjects came cannot change the sample.
    order = np.argsort(likelihoods.sum(axis=0))
    rows = likelihoods[:, order][np.lexsort(likelihoods[:, order].T)]
    counts, log_odds_of_differing = _assigned(rng.permutation(rows), rng)
    # A Dirichlet is gammas divided by their sum.
    counts, gammas = (each[:, np.argsort(order)] for each in (counts, rng.gamma(counts)))
    exceedance = np.bincount(gammas.argmax(axis=1), minlength=models) / _PARTICLES
    differing = expit(log_odds_of_differing)
    protected = differing * exceedance + (1 - differing) / models
    some = gammas[:: _PARTICLES // _FOR_MEMBERSHIP]
    membership = likelihoods * (1 / (likelihoods @ some.T) @ some) / len(some)
    return Frequencies(counts.mean(axis=0) / counts[0].sum(), protected, membership)


def _assigned(likelihoods: Floats, rng: np.random.Generator) -> tuple[Floats, float]:
    """Each particle gives one subject after another to a model, and counts them with the prior.

    Also the log of the data's chance, over their chance if all models are equally common.
    """
    models, each = likelihoods.shape[1], np.arange(_PARTICLES)
    counts, log_odds = np.full((_PARTICLES, models), 1 / models), 0.0
    for so_far, likelihood in enumerate(likelihoods, start=1):
        # Every way to extend every particle, of which as many are kept as there were particles.
        chances = np.cumsum(counts * likelihood)
        log_odds += np.log(chances[-1] / _PARTICLES / so_far / likelihood.mean())
        kept = np.searchsorted(chances, rng.uniform(each, each + 1) * chances[-1] / _PARTICLES)
        particle, model = np.divmod(kept, models)
        counts = counts[particle]
        counts[each, model] += 1
    return counts, float(log_odds)
