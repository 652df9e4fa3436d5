"""A methods paragraph and its references, filled in from what a fit did."""

from hetevidence_gym.experiments.evaluation.results import Result
from hetevidence_gym.experiments.fitting.comparison import rivals
from hetevidence_gym.experiments.inference.infer import RIDGE
from hetevidence_gym.experiments.reports.names import Names
from hetevidence_gym.experiments.reports.wording import written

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


def paragraphs(result: Result, names: Names) -> list[str]:
    fit = result.record["fit"]
    text = written(
        "methods",
        "paragraph",
        fit=fit,
        method=fit.get("method", {}),
        models=rivals(fit["models"]),
        trial_count=result.record["score"]["trial_count"],
        version=result.record["version"],
        meaning=names.meaning,
        ridge_check=RIDGE,
    )
    return [text, *(f"{name}. {rest}" for name, rest in _REFERENCES.items() if name in text)]
