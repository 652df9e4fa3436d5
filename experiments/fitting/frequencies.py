"""How common each model is among subjects, if each subject follows one of them.

This is random-effects model selection (Stephan et al. 2009), with the exceedance probability
protected against the chance that all models are equally common (Rigoux et al. 2014).
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import digamma, expit, gammainc, gammaincinv, gammaln, logsumexp, softmax

from hetevidence_gym.evidence import Floats


@dataclass(frozen=True)
class Frequencies:
    frequency: Floats
    protected_exceedance: Floats  # the chance that the model is the commonest
    membership: Floats  # (subjects, models)


def model_frequencies(evidence: Floats) -> Frequencies:
    """From log evidence, (subjects, models). The prior counts as one subject, spread evenly."""
    models = evidence.shape[1]
    counts = prior = np.full(models, 1 / models)
    for _ in range(10_000):
        membership = softmax(evidence + digamma(counts), axis=1)
        counts, before = prior + membership.sum(axis=0), counts
        if np.abs(counts - before).max() < 1e-8:
            break
    # The variational bound on the evidence for differing frequencies, and that for equal ones.
    log_shares = digamma(counts) - digamma(counts.sum())
    differing = logsumexp(evidence + log_shares, axis=1).sum() - (counts - prior) @ log_shares
    differing += _log_beta(counts) - _log_beta(prior)
    equal = (logsumexp(evidence, axis=1) - np.log(models)).sum()
    all_equal = expit(equal - differing)
    # A Dirichlet is gammas divided by their sum, so the commonest model has the largest gamma.
    own = gammaincinv(counts, (np.arange(2_000)[:, None] + 0.5) / 2_000)
    exceedance = np.array(
        [
            np.delete(gammainc(counts, own[:, [k]]), k, axis=1).prod(axis=1).mean()
            for k in range(models)
        ]
    )
    protected = (1 - all_equal) * exceedance / exceedance.sum() + all_equal / models
    return Frequencies(counts / counts.sum(), protected, membership)


def _log_beta(counts: Floats) -> float:
    return float(gammaln(counts).sum() - gammaln(counts.sum()))
