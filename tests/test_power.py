import json

import pandas as pd
import pytest

from hetevidence_gym import InputError, Task
from hetevidence_gym.experiments import fit
from hetevidence_gym.experiments.cli import main
from hetevidence_gym.experiments.planning.power import Effect, Simulation, power_table
from hetevidence_gym.experiments.planning.subjects import Population

TASKS = {"cheap": Task(cost=0.01, deadline=6), "dear": Task(cost=0.04, deadline=6)}
DESIGN = "[task]\ndeadline = 6\n" + "".join(
    f'[[conditions]]\nname = "{name}"\ntask = {{ cost = {task.cost} }}\n'
    for name, task in TASKS.items()
)


def test_its_estimate_is_what_fit_gives_and_a_pilot_can_supply_the_subjects(tmp_path):
    effect = Effect.parse("condition:cheap=0.4", TASKS)
    simulation = Simulation(TASKS, Population.typical(TASKS, 0.9), effect, True, 6, 30, 0)
    found, pilot = simulation.estimate(), fit(simulation.table(), TASKS, models=["constant"])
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
        subjects=9, trials=9, estimate=lambda runs: runs["low"] + runs["high"]
    )
    assert power_table(runs, Effect("group", 0.3))[
        ["power", "false_alarms"]
    ].to_numpy().tolist() == [[0.5, 0.75]]


def test_the_command_resumes_and_writes_its_report(tmp_path, capsys):
    (design := tmp_path / "design.toml").write_text(DESIGN)
    command = ["power", "--design", str(design), "--out", str(tmp_path / "out"), "--workers", "1"]
    command += ["--effect", "group=0.9", "--subjects", "8", "--trials", "10", "--json"]
    assert main([*command, "--repeats", "1"]) == 0
    assert "core-minutes" in capsys.readouterr().err
    assert main([*command, "--repeats", "2"]) == 0
    printed = capsys.readouterr()
    assert "2 runs finished, 2 to do" in printed.err
    summary = json.loads(printed.out)
    assert summary["power"][0]["power"] == 1
    assert all(
        row["loss_at_best"] < min(row["loss_at_half"], row["loss_at_double"])
        for row in summary["wrong_bound"]
    )
    assert "The smallest tried that reaches 80% is 8 subjects" in (
        tmp_path / "out/report.html"
    ).read_text("utf-8")


@pytest.mark.parametrize(
    "text", ["collapse", "collapse=-1", "group=0", "condition:deer=1", "group=0,3"]
)
def test_a_bad_effect_is_refused(text):
    with pytest.raises(InputError, match=r"effect|Did you mean 'dear'"):
        Effect.parse(text, TASKS)


def test_recover_takes_a_task(capsys, two_models_to_recover):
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
def test_a_collapse_is_simulated_and_gets_the_test_that_fit_uses(present):
    tasks = {"all": Task(cost=0.01, deadline=8)}
    effect, population = Effect.parse("collapse=0.9", tasks), Population.typical(tasks, 1.3)
    simulation = Simulation(tasks, population, effect, present, 6, 100, 0)
    found = simulation.estimate()
    assert found["called"] == present
    if present:
        fall = fit(simulation.table(), tasks, models=["constant"], flaws=False).bound.loc[
            "late_fall"
        ]
        assert [found["low"], found["high"]] == pytest.approx([fall["low"], fall["high"]])
