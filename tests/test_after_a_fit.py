"""What can be asked of a fit, fresh or reloaded."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit
from tasks import BEADS

from hetevidence_gym import InputError, Task
from hetevidence_gym.experiments import Fit, fit
from hetevidence_gym.experiments.cli import main
from hetevidence_gym.experiments.observers import Bound, Model, Observer, Parameter
from hetevidence_gym.experiments.observers.reference_subject import ReferenceSubject
from hetevidence_gym.experiments.people.fitting.formulas import (
    is_plain,
    terms_of,
    with_history,
    without_subject_terms,
)

pytestmark = pytest.mark.usefixtures("brief_fits")

TASK = Task(evidence=BEADS, cost=0.01, deadline=12)
SHIFTS = {"cheap": 0.0, "dear": -0.3, "mid": -0.1}
GUESSER = ReferenceSubject([1e6], lapse=0.2, noise=100)
BOUNDS = np.linspace(0.7, 1.5, 12)


@pytest.fixture(scope="module")
def lab():
    tables = [
        ReferenceSubject([bound + shift], noise=0.15)
        .play(TASK, 25, 10 * index + order, f"p{index:02}")
        .assign(condition=name, trial=lambda t, order=order: t["trial"] + 25 * order)
        for index, bound in enumerate(BOUNDS)
        for order, (name, shift) in enumerate(SHIFTS.items())
    ]
    tables.append(GUESSER.play(TASK, 75, 1, "lost").assign(condition=list(SHIFTS) * 25))
    tables.append(tables[0].assign(subject="pilot"))
    people = pd.DataFrame({"Participant": [f"P{n:02}" for n in range(12)], "worry": -BOUNDS})
    people = people.assign(shoe=[3, 9, 5, 1, 8, 6, 6, 8, 1, 5, 9, 3], site="north")
    people.loc[12] = ["nobody", 0, 0, "south"]
    options = {"models": ["constant"], "flaws": ["noise"], "exclude": ["pilot"]}
    return fit(pd.concat(tables), TASK, participants=people, **options)


@pytest.fixture(scope="module")
def saved(lab, tmp_path_factory):
    lab.save(folder := tmp_path_factory.mktemp("lab") / "fit")
    return folder


def test_a_careless_subject_hardly_counts_and_an_exclusion_is_counted(lab):
    flags = lab.subjects.set_index("subject")["flag"]
    assert list(flags.index[flags != ""]) == ["lost"]
    assert "pilot" not in flags
    assert lab.trial_count == 13 * 75
    notes = " ".join(lab.warnings + lab.notes)
    assert "1 of the 14 subjects, with 25 trials, are excluded" in notes
    assert "not in the participants' table: lost, pilot" in notes
    assert "have no trials: nobody" in notes
    assert lab.estimates["estimate"][0] == pytest.approx(BOUNDS.mean() - 0.4 / 3, abs=0.08)
    assert len(lab.simulate()) == len(lab.log_likelihood().dropna()) == 13 * 75


def test_the_noisy_and_the_hasty_are_not_careless():
    kinds = [
        GUESSER,
        *(ReferenceSubject([b], noise=n) for b, n in ((1.3, 0.6), (0.15, 0.15), (1, 0.2))),
    ]
    table = pd.concat(each.play(TASK, 60, n, f"s{n:02}") for n, each in enumerate(kinds * 3))
    chances = fit(table, TASK, models=["constant"], flaws=["noise"]).subjects["p_careless"]
    assert (chances > 0.5).tolist() == [True, False, False, False] * 3


def test_a_contrast_is_that_sum_of_the_draws(lab):
    found = lab.contrast("bound_log10", "condition[T.dear] - condition[T.mid]")
    draws = lab.draws().query("parameter == 'bound_log10'").pivot_table("value", "draw", "term")
    gap = draws["condition[T.dear]"] - draws["condition[T.mid]"]
    assert found.tolist() == pytest.approx([*gap.quantile([0.5, 0.025, 0.975]), (gap > 0).mean()])
    assert found["low"] < -0.2 < found["high"] < 0
    halved = lab.contrast("bound_log10", "(condition[T.dear] - condition[T.cheap]) / 2")
    assert halved["estimate"] == pytest.approx(draws["condition[T.dear]"].median() / 2)


def test_correlations_find_the_trait_that_made_the_bounds(lab):
    found = lab.correlations.set_index("trait")
    assert list(found.index) == ["worry", "shoe"]
    assert found["high"]["worry"] < -0.6
    assert found["low"]["shoe"] < -0.3 < 0.3 < found["high"]["shoe"]


@pytest.mark.slow
def test_reliability_tells_stable_subjects_from_shuffled_ones(lab):
    assert lab.reliability("bound_log10", "halves")["low"] > 0.6
    second = np.random.default_rng(0).permutation(BOUNDS)
    table = pd.concat(
        ReferenceSubject([bound])
        .play(TASK, 30, 2 * index + session, f"p{index}")
        .assign(session=session)
        for index, pair in enumerate(zip(BOUNDS, second, strict=True))
        for session, bound in enumerate(pair)
    )
    found = fit(table, TASK, models=["constant"], flaws=False).reliability("bound_log10")
    assert found["low"] < stats.pearsonr(BOUNDS, second)[0] < found["high"] < 0.8


def filtered(row, values):
    """A trial's chance, by carrying the sum's density on a fine, fixed grid."""
    grid, softness = np.linspace(-8, 8, 801), values["softness_log10"]
    mass, stops = (
        1.0 * (np.abs(grid) < 1e-9),
        expit((np.abs(grid) - values["bound_log10"]) / softness),
    )
    for stimulus in row.stimuli.split()[: row.samples]:
        moved = grid + np.log10(7 / 3) * (2 * int(stimulus) - 1)
        mass = (
            (mass * (1 - stops))
            @ stats.norm.pdf(grid, moved[:, None], values["noise_log10"])
            * 0.02
        )
    side = expit(2 * grid / softness * (1 if row.choice == "B" else -1))
    return np.log(mass @ (side * (stops if row.samples < 12 else 1 - values["overrun"])))


def test_a_reloaded_fit_answers_as_the_fresh_one_did(lab, saved):
    again = Fit.load(saved)
    for name in ("models", "estimates", "effects", "subjects", "bound", "trials"):
        pd.testing.assert_frame_equal(getattr(again, name), getattr(lab, name))
    for method in ("draws", "steps", "simulate"):
        pd.testing.assert_frame_equal(getattr(again, method)(), getattr(lab, method)())
    assert again.correlation("bound_log10", "shoe").equals(lab.correlation("bound_log10", "shoe"))
    own = again.trials.query("subject == 'p03' and condition == 'dear'")
    subject, by_trial = again.observer("p03", "dear"), again.log_likelihood()
    assert subject.log_likelihood(own).tolist() == pytest.approx(by_trial[own.index].tolist())
    new = own[["subject", "condition", "stimuli", "samples", "choice"]][::-1]
    assert again.log_likelihood(new).tolist() == pytest.approx(by_trial[new.index].tolist())
    independent = [filtered(row, subject.values) for row in own[:10].itertuples()]
    assert by_trial[own.index[:10]].tolist() == pytest.approx(independent, abs=0.03)


def test_the_command_asks_a_stored_fit_and_the_report_shows_the_answers(saved, tmp_path, capsys):
    command = ["ask", str(saved), "--contrast", "bound_log10 ~ condition[T.mid]", "--json"]
    command += ["--steps", str(tmp_path / "steps.csv"), "--out", str(tmp_path / "more")]
    assert main(command) == 0
    asked = json.loads(capsys.readouterr().out)["contrasts"][-1]
    steps = pd.read_csv(tmp_path / "steps.csv")
    assert len(steps) == (Fit.load(saved).trials["samples"] + 1).sum()
    page = (tmp_path / "more/report.html").read_text("utf-8")
    assert asked["contrast"] in page
    assert "correlates with worry" in page
    assert main(command) == 2


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda f: f.contrast("bound_log10", "condition[T.deer]"), "not a term.*condition.T.dear"),
        (lambda f: f.contrast("bound_log10", "condition[T.dear] * condition[T.mid]"), "a sum"),
        (lambda f: f.contrast("leak", "Intercept"), "unknown fitted parameter"),
        (lambda f: f.correlation("bound_log10", "site"), "needs numbers"),
        (lambda f: f.correlation("bound_log10", "trial"), "no trait"),
        (lambda f: f.reliability("bound_log10"), "no session column"),
        (lambda f: f.observer("p3"), "Did you mean 'p03'"),
        (lambda f: f.observer("p03"), "name the condition"),
        (lambda f: f.log_likelihood(f.trials.assign(subject="new")), "new was not in the fit"),
        (lambda f: f.log_likelihood(f.trials.assign(condition="free")), "unknown condition"),
        (lambda f: fit(f.trials, TASK, exclude=["p99"]), "unknown subject in exclude"),
        (
            lambda f: fit(f.trials, TASK, participants=pd.DataFrame({"subject": ["p01"] * 2})),
            "'p01' is in rows 0 and 1",
        ),
    ],
)
def test_a_bad_question_is_refused(lab, ask, message):
    with pytest.raises(InputError, match=message):
        ask(lab)


class Sinking(Bound):
    parameters = (Parameter("height", 1, 0, 10), Parameter("rate", 0.02, -1, 1, prior_sd=0.1))

    def height(self, values, step):
        return values["height"] - values["rate"] * step


class Swelling(Sinking):
    def height(self, values, step):
        return values["height"] + values["rate"] * step


def test_a_users_model_and_a_late_step_survive_saving(tmp_path):
    task, mine = Task(), Model("mine", Sinking())
    table = ReferenceSubject(np.linspace(2.5, 1, 25)).play(task, 150, 0)
    options = {"flaws": ["lapses"], "held_out": False, "priors": {"lapse": stats.beta(1, 50)}}
    result = fit(table, task, models=[mine, "collapsing"], **options)
    result.save(tmp_path / "fit")
    scores = result.models.set_index("model")["log_likelihood"]
    with pytest.raises(InputError, match="your own model"):
        Fit.load(tmp_path / "fit").steps("mine")
    with pytest.raises(InputError, match="not the one that was fitted"):
        Fit.load(tmp_path / "fit", [Model("mine", Swelling())])
    again = Fit.load(tmp_path / "fit", [mine])
    for name, score in scores.items():
        assert again.observer("simulated", model=name).log_likelihood(table).sum() == pytest.approx(
            score
        )
    with pytest.warns(UserWarning, match="late_step"):
        Observer(task, "collapsing", bound_log10=2, fall_log10=1)


@pytest.mark.parametrize("version", [1, 2])
def test_a_fit_of_an_earlier_release_loads_and_says_what_it_cannot_do(version):
    stored = Path(__file__).parent / "stored" / f"version-{version}" / "fit"
    old = Fit.load(stored)
    assert old.models["bic"].tolist() == pytest.approx(pd.read_csv(stored / "models.csv")["bic"])
    assert len(old.trials) == old.subjects["trial_count"].sum() == old.summary()["trial_count"]
    assert old.diagnostics.empty
    for ask in (old.steps, old.draws, old.simulate, old.log_likelihood):
        with pytest.raises(InputError, match="Fit it again"):
            ask()


LABELS = pd.DataFrame(
    {"subject": "s", "Age": np.arange(20.0) ** 1.5, "trials.cost": np.arange(20) % 3}
)


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("scale(age)", stats.zscore(LABELS["Age"], ddof=1)),
        ("center(Age)", LABELS["Age"] - LABELS["Age"].mean()),
        ("trials.cost", LABELS["trials.cost"]),
        ("`trials.cost`", LABELS["trials.cost"]),
        ("np.log(trials.cost + 1)", np.log(LABELS["trials.cost"] + 1)),
        ("C(trials.cost, contr.treatment(base=1))", 1.0 * (LABELS["trials.cost"] == 0)),
        ("poly(age, 2)", stats.zscore(LABELS["Age"]) / 20**0.5),
        ("bs(age, df=3)", 3 * (t := LABELS["Age"] / LABELS["Age"].max()) * (1 - t) ** 2),
    ],
)
def test_formulas_as_people_write_them(formula, expected):
    terms = terms_of("leak", formula, LABELS)
    assert terms.columns.iloc[:, 0].tolist() == pytest.approx(list(expected))
    assert terms.of_other_trials(LABELS[3:7]).to_numpy() == pytest.approx(
        terms.columns[3:7].to_numpy()
    )
    assert is_plain(formula)


@pytest.mark.parametrize(
    "formula",
    ["open('x')", "age.to_csv('x')", "I(age).x", "I(f'{age}')", "np.load('x')", "(a)['b'].c"],
)
def test_a_stored_formula_that_could_run_anything_is_not_plain(formula):
    assert not is_plain(formula)


def test_habits_from_lme4_work_or_say_what_to_write():
    assert without_subject_terms("leak", "a + (1 + a | subject)", True)[0] == "a"
    assert without_subject_terms("leak", "(1|subject)", True)[0] == "1"
    with pytest.raises(InputError, match=r"write C\(item\)"):
        without_subject_terms("leak", "a + (1 | item)", True)
    with pytest.raises(InputError, match="Leave out the 0"):
        terms_of("leak", "0 + C(trials.cost)", LABELS)


def test_a_groups_spellings_are_merged_and_a_slip_is_never_the_reference():
    groups = (
        ["patient"] * 8 + ["Patient", "contrôle", "contro\u0302le"] + ["contrôle"] * 8 + ["conrôle"]
    )
    terms = terms_of("leak", "group", LABELS.assign(group=groups))
    assert list(terms.columns) == ["group[T.patient]", "group[T.conrôle]"]
    assert terms.columns.sum().tolist() == [9, 1]
    assert "looks like a slip for 'contrôle'" in terms.notes[-1]
    with pytest.raises(InputError, match="group is missing in 1 trials"):
        terms_of("leak", "group", LABELS.assign(group=[*groups[:-1], "NULL"]))


def test_the_previous_trial_is_the_one_before_in_its_block():
    rows = [(1, 1, "A", "A"), (1, 2, "B", "A"), (1, 3, "", "A"), (1, 4, "B", "B"), (2, 5, "A", "B")]
    rows += [(2, 6, "A", "A"), (2, 8, "A", "A")]
    table = pd.DataFrame(rows, columns=["block", "trial", "choice", "target"]).assign(subject="s")
    found, _ = with_history(table[::-1], ["previous_choice * previous_outcome"])
    assert found["previous_choice"][::-1].tolist() == [0, -1, 1, 0, 0, -1, 0]
    assert found["previous_outcome"][::-1].tolist() == [0, 1, -1, 0, 0, -1, 0]
