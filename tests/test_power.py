import json
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from hetevidence_gym import InputError, Task
from hetevidence_gym.experiments import fit
from hetevidence_gym.experiments.cli import main
from hetevidence_gym.experiments.studies.effect import Effect
from hetevidence_gym.experiments.studies.population import Population
from hetevidence_gym.experiments.studies.power import subjects_needed
from hetevidence_gym.experiments.studies.simulation import Simulation, counted_power

pytestmark = pytest.mark.usefixtures("brief_fits")

TASKS = {"cheap": Task(cost=0.01, deadline=6), "dear": Task(cost=0.04, deadline=6)}
DESIGN = "[task]\ndeadline = 6\n" + "".join(
    f'[[conditions]]\nname = "{name}"\ntask = {{ cost = {task.cost} }}\n'
    for name, task in TASKS.items()
)


@pytest.mark.slow
def test_its_estimate_is_what_fit_gives_and_a_pilot_can_supply_the_subjects(tmp_path):
    effect = Effect.parse("condition:cheap=0.4", TASKS)
    simulation = Simulation(TASKS, Population.typical(TASKS, 0.9), effect, True, 6, 30, 0)
    found, pilot = simulation.estimate(), fit(simulation.table(), TASKS)
    row = pilot.effects.query("parameter == 'bound_log10' and term == 'condition[T.dear]'").iloc[0]
    assert [found["low"], found["high"]] == pytest.approx([-row["high"], -row["low"]], abs=1e-6)
    assert found["estimate"] == pytest.approx(0.4, abs=0.15)
    pilot.save(tmp_path / "pilot")
    like = Population.from_pilot(tmp_path / "pilot")
    assert like.means["bound_log10"] == pytest.approx(1.1, abs=0.2)
    assert len(Simulation(TASKS, like, effect, False, 4, 5, 0).table()) == 40


def test_a_call_of_the_wrong_sign_is_not_power():
    ends = [(0.1, 0.5), (-0.5, -0.1), (-0.1, 0.1), (0.2, 0.3)]
    rows = [(present, *each) for present in (True, False) for each in ends]
    runs = pd.DataFrame(rows, columns=["present", "low", "high"]).assign(
        subjects=9,
        trials=9,
        called=lambda runs: runs["low"] * runs["high"] > 0,
        estimate=lambda runs: runs["low"] + runs["high"],
    )
    assert counted_power(runs, Effect("group", 0.3))[
        ["power", "false_alarms"]
    ].to_numpy().tolist() == [[0.5, 0.75]]


@pytest.mark.long
def test_the_command_resumes_and_writes_its_report(tmp_path, capsys):
    (design := tmp_path / "design.toml").write_text(DESIGN)
    command = ["power", "--design", str(design), "--out", str(tmp_path / "out"), "--workers", "1"]
    command += ["--effect", "group=0.9", "--subjects", "8", "--trials", "10", "--json"]
    assert main([*command, "--repeats", "1"]) == 0
    assert re.search(r"Expect about (a minute|\d+ minutes) here", capsys.readouterr().err)
    assert main([*command, "--repeats", "2"]) == 0
    printed = capsys.readouterr()
    assert "2 runs finished, 2 to do" in printed.err
    summary = json.loads(printed.out)
    assert summary["power"][0]["power"] == 1
    assert all(
        row["loss_at_best"] < min(row["loss_at_half"], row["loss_at_double"])
        for row in summary["wrong_bound"]
    )
    page = (tmp_path / "out/report.html").read_text("utf-8")
    assert "The smallest tried that reaches 80% is 8 subjects" in page
    assert "too few to tell" in page
    assert "A sample costs 0.04." in page


@pytest.mark.parametrize(
    "text", ["collapse", "collapse=-1", "group=0", "condition:deer=1", "group=0,3"]
)
def test_a_bad_effect_is_refused(text):
    with pytest.raises(InputError, match=r"effect|Did you mean 'dear'"):
        Effect.parse(text, TASKS)


@pytest.mark.slow
def test_recover_takes_a_task(capsys):
    flags = [
        "--evidence",
        "kind=tokens,count=7",
        "--cost",
        "0.02",
        "--trials",
        "150",
        "--repeats",
        "1",
    ]
    assert main(["recover", *flags, "--workers", "1", "--json"]) == 0
    coverage = pd.DataFrame(json.loads(capsys.readouterr().out)["coverage"])
    assert "weight_power" not in set(coverage["parameter"])  # all tokens weigh the same
    assert coverage["covered"].mean() > 0.7


@pytest.mark.parametrize("present", [True, False])
@pytest.mark.slow
def test_a_collapse_is_simulated_and_gets_the_test_that_fit_uses(present):
    tasks = {"all": Task(cost=0.01, deadline=8)}
    effect, population = Effect.parse("collapse=0.9", tasks), Population.typical(tasks, 1.3)
    simulation = Simulation(tasks, population, effect, present, 6, 100, 0)
    found = simulation.estimate()
    assert found["called"] == present
    if present:
        fall = fit(simulation.table(), tasks).bound.loc["late_fall"]
        assert [found["low"], found["high"]] == pytest.approx([fall["low"], fall["high"]])


def test_the_last_digits_of_the_population_change_neither_the_subjects_nor_the_key():
    population = Population.typical(TASKS, 0.9)
    nudged = replace(population, sds={k: v * (1 + 1e-14) for k, v in population.sds.items()})
    one, other = (
        Simulation(TASKS, each, Effect("group", 0.3), True, 4, 10, 0)
        for each in (population, nudged)
    )
    assert one.key == other.key != replace(one, seed=1).key
    assert one.table().equals(other.table())


def test_the_subjects_needed_are_those_of_a_z_test():
    subjects = np.array([10, 20, 60])
    rows = pd.DataFrame({"subjects": subjects, "power": stats.norm.cdf(0.5 * subjects**0.5 - 1.96)})
    many, few = (subjects_needed(rows.assign(repeats=n), 0.05) for n in (1_000, 10))
    assert many.subjects == few.subjects == 32  # ((1.96 + 0.84) / 0.5)^2 is 31.4
    assert few.low < many.low < 32 < many.high < few.high


@pytest.mark.slow
def test_an_effect_can_be_on_any_parameter_or_be_a_correlation():
    population = Population.typical(TASKS, 1.2)
    leak = Effect.parse("condition:dear=0.4", TASKS, "leak")
    found = Simulation(TASKS, population, leak, True, 6, 50, 0).estimate()
    assert 0 < found["low"] < 0.4 < found["high"]
    link = Effect.parse("correlation=-0.9", TASKS)
    found = Simulation(TASKS, population, link, True, 14, 15, 0).estimate()
    assert found["low"] < -0.9 < found["high"] < 0
    with pytest.raises(InputError, match="outside its range"):
        population.require_room_for(Effect.parse("group=-1", TASKS, "noise_log10"), TASKS["dear"])


def test_an_effect_that_varies_does_so_even_when_it_is_absent_on_average():
    def spread(sd):
        effect = Effect.parse("condition:dear=0.3", TASKS, sd=sd)
        table = Simulation(TASKS, Population.typical(TASKS, 1), effect, False, 30, 60, 0).table()
        means = table.pivot_table("samples", "subject", "condition")
        return (means["dear"] - means["cheap"]).std()

    assert spread(0.4) > 2.5 * spread(0)
