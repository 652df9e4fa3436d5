"""A methods paragraph and its references, filled in from what a fit did."""

from hetevidence_gym.experiments.evaluation.results import Result
from hetevidence_gym.experiments.fitting.cautions import in_words, meaning
from hetevidence_gym.experiments.fitting.result import rivals

_REFERENCES = {
    "Brunton, Botvinick & Brody (2013)": "Rats and humans can optimally accumulate evidence for "
    "decision-making. Science 340(6128).",
    "Huys et al. (2011)": "Disentangling the roles of approach, activation and valence in "
    "instrumental and Pavlovian responding. PLoS Computational Biology 7(4).",
    "Rigoux et al. (2014)": "Bayesian model selection for group studies, revisited. NeuroImage 84.",
    "Stephan et al. (2009)": "Bayesian model selection for group studies. NeuroImage 46(4).",
    "Stine et al. (2020)": "Differentiating between integration and non-integration strategies in "
    "perceptual decision making. eLife 9.",
}
_FLAWS = {
    "noise": "Gaussian noise added at each sample",
    "leak": "a leak",
    "weights": "subjective weights",
    "lag": "a lag between deciding and answering",
    "varying bound": "a bound that varies across trials",
    "bias": "a side bias",
    "lapses": "lapses",
}


def paragraphs(result: Result) -> list[str]:
    fit, score = result.record["fit"], result.record["score"]
    method, models = fit.get("method", {}), rivals(fit["models"])
    flaws = method.get("flaws", ["bias", "lapses"])
    text = (
        f"We fitted the length and choice of {score['trial_count']:,} trials by "
        f"{len(fit['subjects']):,} subject{'s' * (len(fit['subjects']) > 1)} with hetevidence-gym "
        f"{result.record['version']}. The models were {in_words(list(models))}"
    )
    if {"extrema", "fixed-samples"} & models.keys():
        text += ", with rivals to integration after Stine et al. (2020)"
    text += f". They allowed for {in_words([_FLAWS[each] for each in flaws])}."
    if "noise" in flaws:
        text += (
            " The likelihood was computed by carrying the density of the decision variable through "
            "each trial's own samples, after Brunton, Botvinick & Brody (2013)."
        )
    for parameter, formula in method.get("effects", {}).items():
        text += f" The formula for {meaning(parameter)} was {parameter} ~ {formula}."
    if method.get("population"):
        varied = dict.fromkeys(
            meaning(row["parameter"]) for row in models[fit["best_model"]]["variation"]
        )
        text += (
            " Subjects were drawn from a Gaussian population, independently in "
            f"{in_words(list(varied))}, and in any effect that was measured within subjects. "
            "Those were integrated out by Laplace's approximation, and models were compared by "
            "integrated BIC, after Huys et al. (2011). Model frequencies follow Stephan et al. "
            "(2009), and protected exceedance probabilities Rigoux et al. (2014). Intervals are "
            "95%, with Student's t on the number of subjects for whatever differs between them."
        )
    else:
        text += (
            " All trials were pooled and fitted by maximum likelihood, and models were compared by "
            "BIC. Intervals are 95%, and treat trials as independent."
        )
    if any(each["held_out_log_likelihood"] is not None for each in models.values()):
        text += " Held-out likelihoods are from five folds of whole trials."
    text += (
        " Regret is against the exact optimum of the task as stated, found by dynamic programming."
    )
    return [text, *(f"{name}. {rest}" for name, rest in _REFERENCES.items() if name in text)]
