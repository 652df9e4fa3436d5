"""A methods paragraph and its references, filled in from what a fit did."""

from collections.abc import Mapping
from typing import Any

from hetevidence_gym.experiments.evaluation.results import Result
from hetevidence_gym.experiments.fitting.cautions import in_words
from hetevidence_gym.experiments.fitting.comparison import rivals
from hetevidence_gym.experiments.reports.names import Names

_REFERENCES = {
    "Brunton, Botvinick & Brody (2013)": "Rats and humans can optimally accumulate evidence for "
    "decision-making. Science 340(6128).",
    "Hoffman & Gelman (2014)": "The No-U-Turn sampler. Journal of Machine Learning Research 15.",
    "Huys et al. (2011)": "Disentangling the roles of approach, activation and valence in "
    "instrumental and Pavlovian responding. PLoS Computational Biology 7(4).",
    "Minka (2001)": "Expectation propagation for approximate Bayesian inference. Uncertainty in "
    "Artificial Intelligence 17.",
    "Rigoux et al. (2014)": "Bayesian model selection for group studies, revisited. NeuroImage 84.",
    "Stephan et al. (2009)": "Bayesian model selection for group studies. NeuroImage 46(4).",
    "Stine et al. (2020)": "Differentiating between integration and non-integration strategies in "
    "perceptual decision making. eLife 9.",
    "Vehtari et al. (2024)": "Pareto smoothed importance sampling. Journal of Machine Learning "
    "Research 25.",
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


def paragraphs(result: Result, names: Names) -> list[str]:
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
    allowed = in_words([_FLAWS.get(each, each) for each in flaws]) or "no flaw"
    text += f". They allowed for {allowed}."
    if "noise" in flaws:
        text += (
            " The likelihood was computed by carrying the density of the decision variable through "
            "each trial's own samples, after Brunton, Botvinick & Brody (2013)."
        )
    if "confidence" in method.get("responses", ()):
        text += (
            " Confidence was fitted too, as the decision variable at the answer, plus Gaussian "
            "noise, set against ordered criteria."
        )
    if "rt" in method.get("responses", ()):
        text += (
            " Response times were fitted too, as the time of the decision plus a log-normal delay."
        )
    if excluded := method.get("excluded"):
        text += f" We excluded {len(excluded)} further subjects beforehand."
    if set_aside := method.get("set_aside"):
        text += (
            f" The models were fitted without {len(set_aside)} of the subjects, for whom "
            "logistic regressions of choosing and of stopping on the evidence favoured random or "
            "reversed answers by a Bayes factor over 20."
        )
    for parameter, formula in method.get("effects", {}).items():
        text += f" The formula for {names.meaning(parameter)} was {parameter} ~ {formula}."
    for parameter, value in method.get("fixed", {}).items():
        text += f" We fixed {names.meaning(parameter)} at {value:g}."
    if method.get("population"):
        varied = (names.meaning(row["parameter"]) for row in models[fit["best_model"]]["variation"])
        text += (
            " Subjects were drawn from a population, independently in "
            f"{in_words(list(dict.fromkeys(varied)))}, and in any effect that was measured within "
            "subjects. Model frequencies follow Stephan et al. (2009), and protected exceedance "
            "probabilities Rigoux et al. (2014)."
        )
    else:
        text += " All trials were pooled, and treated as independent."
    text += _by_posterior(fit, names) if "sampler" in method else _by_maximum_likelihood(method)
    if any(each["held_out_log_likelihood"] is not None for each in models.values()):
        text += " Held-out likelihoods are from five folds of whole trials."
        if "sampler" in method:
            text += " Each fold was taken out of the posterior by one Newton step."
    text += (
        " Regret is against the exact optimum of the task as stated, found by dynamic programming."
    )
    return [text, *(f"{name}. {rest}" for name, rest in _REFERENCES.items() if name in text)]


def _by_maximum_likelihood(method: Mapping[str, Any]) -> str:
    """How the fits that are stored in result formats 1 and 2 were made."""
    if not method.get("population"):
        return " Models were fitted by maximum likelihood and compared by BIC. Intervals are 95%."
    return (
        " Subjects were integrated out by Laplace's approximation, and models were compared by "
        "integrated BIC, after Huys et al. (2011). Intervals are 95%, with Student's t on the "
        "number of subjects for whatever differs between them."
    )


def _by_posterior(fit: Mapping[str, Any], names: Names) -> str:
    priors = "; ".join(
        f"{names.meaning(name)}, {round(row['low'], 6):.2g} to {row['high']:.2g}"
        + (" (our own choice)" if row["given"] else "")
        for name, row in fit["models"][fit["best_model"]]["priors"].items()
    )
    text = (
        " The default priors are Gaussian on an unbounded scale, and take their scale from the "
        "trials' lengths and the evidence at their ends. For a typical subject in the "
        f"{fit['best_model']} model, the priors' middle 95% were: {priors}. Each posterior was "
        "approximated by expectation propagation, after Minka (2001), from two starts, with "
        "moments and the log evidence found by importance sampling, whose weights were checked "
        "after Vehtari et al. (2024). Models were compared by that evidence."
    )
    if fit["method"]["sampler"] == "nuts":
        text += " Estimates are from two chains of NUTS, after Hoffman & Gelman (2014)."
    text += (
        " Estimates are posterior medians of the mean over subjects, with central 95% intervals."
    )
    if fit["bound"]["diagnostics"]:
        text += (
            " Whether the bound moves was judged, with 99% intervals, in one further model that "
            "has a free bound at up to 16 steps and allows for every flaw; it is always fitted by "
            "expectation propagation."
        )
    elif fit["bound"]["is_flawless"]:
        text += " The true sum predicted every stop, so the bound at each step was read from that."
    return text
