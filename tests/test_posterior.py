"""A fit is one posterior: the right one, whatever the labels, and it says its limits."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import logsumexp, softmax
from tasks import BEADS

from hetevidence_gym import InputError, Task
from hetevidence_gym.experiments import analyses, evaluate, fit, report
from hetevidence_gym.experiments.cli import main
from hetevidence_gym.experiments.observers import Bound, Model, Observer, Parameter, Stage
from hetevidence_gym.experiments.observers.reference_subject import ReferenceSubject
from hetevidence_gym.experiments.observers.sequences import UNANSWERED
from hetevidence_gym.experiments.people.mcmc import sampler

TASK, JAR = Task(cost=0.01, deadline=10), Task(evidence=BEADS, cost=0.01, deadline=15)
BOUNDS = np.random.default_rng(1).normal(1.3, 0.25, 8)
CONSTANT = {"models": ["constant"]}


def people(bounds, trials, task=TASK, **flaws):
    return pd.concat(
        ReferenceSubject(np.atleast_1d(bound), **flaws)
        .play(task, trials, index, f"s{index}")
        .assign(group="ab"[index % 2])
        for index, bound in enumerate(bounds)
    ).reset_index(drop=True)


def estimates(result):
    return result.estimates.query("model == @result.best_model").set_index("parameter")


class Flat(Bound):
    """Its level has a name and a prior of its own, and nothing else is said of it."""

    parameters = (Parameter("height", 1.0, -10, 10, prior_sd=0.5),)

    def height(self, values, step):
        return values["height"]


def test_intervals_and_variation_agree_with_quadrature():
    table, model = people(BOUNDS, 30, softness=0.2), Model("mine", Flat())
    fixed = {"softness_log10": 0.2, "overrun": 0}
    result = fit(table, TASK, models=[model], flaws=False, fixed=fixed, keep_careless=True)

    grid = np.linspace(0, 3, 151)
    by_height = [Observer(TASK, model, height=h, **fixed).log_likelihood(table) for h in grid]
    by_height = np.array(by_height).reshape(151, 8, 30).sum(axis=2)
    means, sds = np.linspace(0.5, 2.1, 161), np.geomspace(0.03, 1.5, 80)
    population = stats.norm.logpdf(grid, means[:, None, None], sds[:, None]) + np.log(0.02)
    joint = logsumexp(population[..., None] + by_height, axis=2).sum(axis=-1)
    joint += stats.norm.logpdf(means, 1, 0.5)[:, None] + stats.norm.logpdf(
        np.log(sds / 0.25), 0, 0.75
    )

    def quantiles(values, axis):
        weights = softmax(joint).sum(axis=axis)
        return np.interp([0.5, 0.025, 0.975], weights.cumsum() - weights / 2, values)

    found = estimates(result).loc["height", ["estimate", "low", "high"]]
    assert found.tolist() == pytest.approx(quantiles(means, 1).tolist(), abs=0.02)
    (spread,) = result.variation[["sd", "low", "high"]].to_numpy()
    assert spread == pytest.approx(quantiles(sds, 0), rel=0.1)


@pytest.mark.slow
def test_a_users_bound_gets_the_conditions_effect_whatever_it_is_called():
    table = pd.concat(
        people(BOUNDS[:4] - drop, 40).assign(condition=name)
        for name, drop in (("x", 0), ("y", 0.5))
    )
    result = fit(table, TASK, models=[Model("mine", Flat())], flaws=["leak"])
    effects = result.effects.query("term != 'Intercept'").set_index("parameter")
    assert effects["estimate"].to_dict() == pytest.approx({"height": -0.5, "leak": 0}, abs=0.1)


@pytest.mark.slow
def test_labels_order_and_seed_do_not_change_the_answer():
    table = people(BOUNDS, 40, JAR, noise=0.2, bias=0.1, growing_noise=0.15)
    other = table.sample(frac=1, random_state=0).assign(
        subject=lambda t: t["subject"].str[::-1],
        group=lambda t: t["group"].map({"a": "z", "b": "y"}),
        stimuli=lambda t: t["stimuli"].str.translate(str.maketrans("01", "10")),
        choice=lambda t: t["choice"].map({"A": "B", "B": "A"}),
        target=lambda t: t["target"].map({"A": "B", "B": "A"}),
    )
    arguments = {"flaws": ["noise", "bias", "lapses"], "effects": {"bound_log10": "group"}}
    arguments["fixed"] = {"overrun": 0}
    one = fit(table, JAR, **arguments)
    two = fit(other, JAR, seed=1, **arguments)
    draws = [
        each.draws().query("term == 'mean' or term.str.startswith('group')") for each in (one, two)
    ]
    is_effect = draws[1]["term"] != "mean"
    draws[1].loc[is_effect | (draws[1]["parameter"] == "bias_log10"), "value"] *= -1
    first, second = (
        each.groupby(["model", "parameter", each["term"] == "mean"])["value"].describe()
        for each in draws
    )
    assert ((first["50%"] - second["50%"]).abs() < first["std"] / 3).all()
    widths = [each["75%"] - each["25%"] for each in (first, second)]
    assert (widths[0] / widths[1]).between(0.8, 1.25).all()


@pytest.mark.slow
def test_a_hasty_condition_is_not_given_a_leak():
    table = pd.concat(
        people([bound] * 4, 60, JAR, noise=0.15, softness=0.12).assign(condition=name)
        for name, bound in (("careful", 1.2), ("hasty", 0.15))
    )
    result = fit(table, JAR, flaws=["noise", "leak"], **CONSTANT)
    effects = result.effects.query("term != 'Intercept'").set_index("parameter")
    assert effects["estimate"]["bound_log10"] == pytest.approx(-1.05, abs=0.12)
    assert effects["low"]["leak"] < 0 < effects["high"]["leak"] < 0.2
    assert result.flaws.set_index("flaw")["supported"].to_dict() == {"noise": True, "leak": False}


@pytest.mark.slow
def test_a_subject_who_only_counts_is_named_and_its_model_plays_as_its_likelihood_says():
    task = Task(evidence={"kind": "table", "p_a": [0.6, 0.4], "p_b": [0.4, 0.6]}, cost=0.001)
    values = {"samples": 85.8, "samples_softness": 8.7, "softness_log10": 0.005}
    counter = Observer(task, "fixed-samples", noise_log10=0.027, **values)
    table = evaluate(counter, task, 150).trials
    endings = pd.DataFrame(
        [("0 1 1 0 " * 40, n, side) for n in range(161) for side in "AB"],
        columns=["stimuli", "samples", "choice"],
    )
    implied = np.exp(counter.log_likelihood(endings)) @ endings["samples"]
    assert table["samples"].mean() == pytest.approx(implied, abs=3)
    result = fit(table, task, models=["constant", "fixed-samples"], flaws=False, held_out=False)
    assert result.best_model == "fixed-samples"


def test_with_few_trials_the_simplest_model_is_best_and_little_is_called():
    result = fit(people([1.3], 12), TASK, models=["constant", "rising"])
    assert result.best_model == "constant"
    assert any("the data say little about" in each for each in result.notes)
    # Of seven flaws at 95%, one may be called by chance.
    assert (result.flaws["call"] != "cannot tell").sum() <= 1


@pytest.mark.slow
def test_a_flaw_is_judged_by_its_size():
    table = people([1.3], 4_000, noise=0.3, bias=0.02)
    result = fit(table, TASK, flaws=["noise", "bias", "lag"], **CONSTANT)
    calls = result.flaws.set_index("flaw")["call"].to_dict()
    assert calls == {"noise": "present", "bias": "negligible", "lag": "negligible"}
    opposed = pd.concat(
        ReferenceSubject(bias=0.3 * (-1) ** n).play(TASK, 60, n, f"s{n}") for n in range(8)
    )
    assert fit(opposed, TASK, flaws=["bias"], **CONSTANT).flaws["call"][0] == "in some subjects"


@pytest.fixture(scope="module")
def falling():
    table = people(
        [np.interp(range(10), (4, 9), (bound, bound - 0.7)) for bound in BOUNDS[:4]], 150
    )
    table = table.assign(choice=table["choice"].map({"A": "keep", "B": "sell"}), target="")
    result = fit(
        table,
        TASK,
        choice_labels=["keep", "sell"],
        flaws=["noise"],
        effects={"bound_log10": "group"},
    )
    return result


def test_every_table_is_a_summary_of_the_draws(falling):
    draws = falling.draws()
    assert list(draws) == ["model", "draw", "parameter", "term", "value"]
    limits = draws.groupby(["model", "parameter", "term"])["value"].quantile(0.975)
    variation = falling.variation.assign(term="sd(" + falling.variation["term"] + ")")
    for table in (falling.estimates.assign(term="mean"), falling.effects, variation):
        high = table.set_index(["model", "parameter", "term"])["high"]
        assert high.tolist() == pytest.approx(limits[high.index].tolist())
    assert set(falling.diagnostics["model"]) == {"changing"}
    assert falling.diagnostics["passed"].all()
    pytest.importorskip("arviz")
    fall = falling.to_arviz().posterior["fall_log10"]
    assert float(fall.median()) == pytest.approx(estimates(falling)["estimate"]["fall_log10"])


@pytest.mark.slow
def test_the_fit_the_verdict_and_the_report_give_one_answer(falling, tmp_path):
    assert falling.bound["call"].to_dict() == {"early_rise": "not found", "late_fall": "found"}
    fall = falling.bound.loc["late_fall"]
    assert fall["low"] < 0.14 * (fall["step"] - max(fall["middle_step"], 4)) < fall["high"]
    verdict = analyses.verdict(falling.trials, TASK).query("measure == 'in the bound'")
    assert verdict.set_index("change")["call"].to_dict() == falling.bound["call"].to_dict()
    falling.save(tmp_path)
    html = report(tmp_path).read_text("utf-8")
    opening = html[: html.index("<figure")]
    assert f"falls late in a trial, by {fall['estimate']:.2g} ({fall['low']:.2g} to" in opening
    assert "No effect is clear of 0: b against a" in opening
    assert "had the effects group[T.b]" in html
    stored = pd.read_parquet(tmp_path / "draws.parquet")
    assert stored["value"].to_numpy() == pytest.approx(falling.draws()["value"], rel=1e-5)


def test_a_failed_check_comes_first_and_nothing_is_called(monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(sampler, "MOST_ROUNDS", 30)
    people([1.3], 150, noise=0.4).to_csv(tmp_path / "lab.csv", index=False)
    flags = ["--deadline", "10", "--flaws", "noise", "--workers", "1"]
    assert main(["fit", str(tmp_path / "lab.csv"), *flags, "--out", str(tmp_path / "out")]) == 0
    printed = capsys.readouterr()
    assert printed.err.split("warning: ")[1].startswith("the fit of changing failed its own checks")
    assert "nothing is concluded" in printed.out
    assert set(pd.read_csv(tmp_path / "out/flaws.csv")["call"]) == {"cannot tell"}
    assert set(pd.read_csv(tmp_path / "out/bound.csv")["call"]) == {"not identified"}
    html = (tmp_path / "out/report.html").read_text("utf-8")
    assert html.index("failed its own checks") < html.index("<figure")
    assert "does not rise" not in html


def test_what_is_fixed_or_unlisted_is_really_left_out():
    table = people([1.3], 300, bias=0.3, lapse=0.05)
    result = fit(table, TASK, flaws=["lapses"], fixed={"lapse": 0.02, "overrun": 0}, **CONSTANT)
    values = estimates(result)["estimate"]
    assert set(values.index) == {"bound_log10", "softness_log10", "lapse", "overrun"}
    assert (values["lapse"], result.models["parameters"][0]) == (0.02, 2)
    expected = Observer(TASK, **values).log_likelihood(table).sum()
    assert result.models["log_likelihood"][0] == pytest.approx(expected, abs=0.05)


def test_a_prior_from_a_design_holds_as_one_from_python_does(tmp_path, capsys):
    table, prior = people([1.3], 30), stats.uniform(0.5, 0.2)
    result = fit(table, TASK, flaws=["noise"], priors={"noise_log10": prior}, **CONSTANT)
    noise = result.draws().query("parameter == 'noise_log10'")["value"]
    assert 0.5 <= noise.min() < noise.median() < 0.6 < noise.max() <= 0.7
    table.to_csv(tmp_path / "lab.csv", index=False)
    (tmp_path / "design.toml").write_text(
        "[task]\ndeadline = 10\n[priors]\n"
        'noise_log10 = { distribution = "uniform", loc = 0.5, scale = 0.2 }\n'
    )
    flags = ["--design", str(tmp_path / "design.toml"), "--models", "constant", "--flaws", "noise"]
    assert main(["fit", str(tmp_path / "lab.csv"), *flags, "--fix", "overrun=0"]) == 0
    (line,) = (each for each in capsys.readouterr().out.splitlines() if "noise_log10  " in each)
    assert float(line.split()[1]) == pytest.approx(noise.median(), abs=0.02)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"fixed": {"laps": 0.1}}, "Did you mean 'lapse'"),
        ({"fixed": {"lapse": 2}}, "lapse must be"),
        ({"fixed": {"leak": 0}, "effects": {"leak": "group"}}, "leak is fixed"),
        ({"priors": {"leak": 0.1}}, "the prior for leak must be like"),
        ({"priors": {"leak": stats.norm(0, -1)}}, "the prior for leak must be like"),
        ({"priors": {"leak": {"distribution": "norm", "sd": 1}}}, "the prior for leak"),
        ({"priors": {"lapse": stats.norm(5, 0.1)}}, "outside its range"),
        ({"priors": {"leak": stats.norm()}, "flaws": ["noise"]}, "parameter in priors"),
    ],
)
def test_a_bad_prior_or_fixed_value_is_named(arguments, message):
    with pytest.raises(InputError, match=message):
        fit(people(BOUNDS[:2], 20), TASK, **CONSTANT | arguments)


class Slips(Stage):
    """Sometimes presses the other key."""

    parameters = (Parameter("slip", 0.05, 0, 0.5, absent=0, flaw="slips", negligible=0.02),)

    def weigh(self, values, weights):
        slip = values["slip"][:, None, None]
        assert not weights.chosen[:, UNANSWERED].any()
        either = weights.either + slip * weights.chosen
        return weights._replace(either=either, chosen=(1 - 2 * slip) * weights.chosen)

    def respond(self, values, moment, chance):
        return moment._replace(side=np.where(chance < values["slip"], 1 - moment.side, moment.side))


def test_a_users_flaw_is_one_class():
    model = replace(Model("mine", Flat()), stages=[Slips()])
    subject = Observer(TASK, model, height=1.3, softness_log10=0.15, slip=0.15)
    table = evaluate(subject, TASK, 600).trials
    result = fit(table, TASK, models=[model], flaws=["slips"], held_out=False)
    (row,) = result.flaws.itertuples()
    assert (row.flaw, row.call, row.estimate) == ("slips", "present", pytest.approx(0.15, abs=0.04))
    assert result.regret_sources["slips"][0] > 0.8 * result.regret_sources["total"][0]


@pytest.mark.long
def test_a_groups_effect_is_the_same_whether_or_not_absent_flaws_are_allowed_for():
    bounds = np.random.default_rng(2).normal(1.3, 0.2, 21) - 0.3 * (np.arange(21) % 2)
    table, found = people(bounds, 30, JAR, noise=0.3), []
    for flaws in (["noise"], True):
        result = fit(table, JAR, effects={"bound_log10": "group"}, flaws=flaws, **CONSTANT)
        assert result.warnings == []
        found.append(result.contrast("bound_log10", "group[T.b]"))
    few, every = found
    assert few["low"] < bounds[1::2].mean() - bounds[::2].mean() < few["high"] < 0
    for key in ("estimate", "low", "high"):
        assert every[key] == pytest.approx(few[key], abs=(few["high"] - few["low"]) / 4)


def test_a_users_rule_that_gives_nan_is_named():
    class Broken(Bound):
        parameters = (Parameter("bound_log10", 1, 0, 5),)

        def height(self, values, step):
            return np.nan * step

    with pytest.raises(InputError, match="model broken: its stopping rule gave NaN"):
        fit(people([1.3], 60), TASK, models=[Model("broken", Broken())])
