import re
import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

from hetevidence_gym import InputError, Task
from hetevidence_gym.agents import load_agent
from hetevidence_gym.experiments import Analysis, analyses, evaluate, fit, report
from hetevidence_gym.experiments.cli import main
from hetevidence_gym.experiments.people.mcmc import sampler
from hetevidence_gym.experiments.training.plan import SHIPPED
from hetevidence_gym.normative import BoundRule, FixedSamples, solve

pytestmark = pytest.mark.usefixtures("brief_fits")

NAME = "=1+$\\x$<script>alert(1)</script>"
TASK = Task(deadline=10)
STORED = Path(__file__).parent / "stored" / "version-1"


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    folder = tmp_path_factory.mktemp("result")
    collapsing = BoundRule(TASK, [1.3] * 7 + [1.1, 0.9, 0.7], 0.15)
    evaluate(collapsing, TASK, 3_000, name=NAME).save(folder)
    return report(folder)


def test_findings_follow_the_data(page):
    html = page.read_text("utf-8")
    assert "The bound does not rise early in a trial." in html
    assert "The bound falls late in a trial." in html
    assert "The deadline is 10 samples." in html
    assert "The agent takes" in html
    assert "decider" not in re.sub("<.*?>", "", html)


def test_a_bound_whose_fit_fails_is_not_called_and_the_page_says_why(page, tmp_path, monkeypatch):
    notice = "The fit of the bound failed its own checks"
    assert notice not in page.read_text("utf-8")
    monkeypatch.setattr(sampler, "MOST_ROUNDS", 10)
    evaluate(BoundRule(TASK, [1.3] * 7 + [1.1, 0.9, 0.7], 0.15), TASK, 500).save(tmp_path)
    html = report(tmp_path).read_text("utf-8")
    assert re.search(notice, html)
    assert "The bound cannot be seen late in a trial." in html


def test_an_analysis_of_ones_own_gets_a_figure_and_its_numbers(tmp_path):
    def share_of_b(trials, task):
        shares = (trials["choice"] == "B").groupby(trials["samples"]).mean()
        return shares.rename("share").reset_index()

    result = evaluate(FixedSamples(TASK, 1), TASK, 60)
    result.save(tmp_path / "r")
    own = Analysis("Share of B <1>", "By samples.", share_of_b, x="samples", y="share")
    html = report(tmp_path / "r", analyses=[own]).read_text("utf-8")
    assert "<strong>Share of B &lt;1&gt;.</strong> By samples." in html
    numbers = pd.read_csv(tmp_path / "r/figures/own_share_of_b_1.csv")
    assert numbers["share"].tolist() == pytest.approx([(result.trials["choice"] == "B").mean()])
    for given, message in (
        (own, "must be a list"),
        ([own, own], "titles that differ"),
        ([replace(own, y="shares")], "Did you mean 'share'"),
    ):
        with pytest.raises(InputError, match=message):
            report(tmp_path / "r", analyses=given)


def test_page_is_self_contained_and_figures_come_three_ways(page):
    html = page.read_text("utf-8")
    assert not re.search(r'(src|href)="(?!data:|#)', html)
    drawn = list(page.parent.glob("figures/*.svg"))
    assert len(drawn) == html.count("<image") > 7
    assert all(each.with_suffix(kind).stat().st_size for each in drawn for kind in (".png", ".csv"))


def test_names_stay_text(page):
    assert "<script>" not in page.read_text("utf-8")
    assert "&lt;script&gt;" in page.read_text("utf-8")
    assert pd.read_csv(page.parent / "figures/scores.csv")["condition"][0] == f"'{NAME}"
    assert pd.read_csv(page.parent / "trials.csv")["subject"][0] == f"'{NAME}"


@pytest.fixture(scope="module")
def sweep_page(tmp_path_factory):
    """A quick reproduce on six of its conditions, which is enough to make its figures wide."""
    folder = tmp_path_factory.mktemp("sweep")
    six = SHIPPED["reproduce"].read_text("utf-8").replace("0.01, 0.02, 0.03,", "0.02,")
    (folder / "six.toml").write_text(six, "utf-8")
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(SHIPPED, "reproduce", folder / "six.toml")
        assert main(["reproduce", "--quick", "--workers", "1", "--out", str(folder / "out")]) == 0
    return folder / "out" / "report.html"


def test_quick_reproduce_writes_everything_and_says_what_it_is(sweep_page):
    folder = sweep_page.parent
    summary = pd.read_csv(folder / "summary.csv")
    assert (len(summary), summary["deadline"].isna().sum()) == (6, 3)
    row = summary.query("cost == 0.02 and deadline == 10").iloc[0]
    assert (row["optimal_value"], row["at_deadline"]) == (pytest.approx(0.84410559), "blank")
    assert (summary[["regret", "greedy_regret"]] > 0).all(axis=None)
    assert summary["condition"].str.startswith("SMOKE RUN").all()
    assert "SMOKE RUN" in sweep_page.read_text("utf-8")
    assert (folder / "headline.png").read_bytes().startswith(b"\x89PNG")
    assert main(["reproduce", "--out", str(folder)]) == 2
    assert not re.search(r"± 0\.0+<|trained alike", sweep_page.read_text("utf-8"))


A4_LESS_MARGINS = int((210 - 2 * 14) / 25.4 * 96)
STICKS_OUT = """(scrolls) => [...document.querySelectorAll('body *')].filter((each) =>
    each.getBoundingClientRect().right > innerWidth + 1 && !each.parentElement.closest('svg')
    && !(scrolls && each.closest('table, .legend'))).length"""


@pytest.mark.parametrize(
    ("media", "width"), [("screen", 375), ("screen", 1400), ("print", A4_LESS_MARGINS)]
)
def test_nothing_is_wider_than_the_window_or_the_printed_page(browser, sweep_page, media, width):
    with browser.new_page(viewport={"width": width, "height": 800}) as tab:
        tab.emulate_media(media=media)
        tab.goto(sweep_page.as_uri())
        assert tab.evaluate(STICKS_OUT, media == "screen") == 0
        assert tab.evaluate("document.documentElement.scrollWidth") <= width
        tiles = tab.locator("figure.tiled").first.locator(".tile")
        assert [each.is_visible() for each in tiles.all()] == [width < 600] * 2


def test_a_page_sent_alone_still_gives_its_numbers(browser, page, tmp_path):
    with browser.new_page() as tab:
        tab.goto(Path(shutil.copy(page, tmp_path)).as_uri())
        assert "samples of evidence" in tab.locator(".lead").first.inner_text()
        assert "does not rise" in tab.locator(".lead").last.inner_text()
        for name in ("bound.csv", "bound.svg"):
            with tab.expect_download() as download:
                tab.click(f'a[download="{name}"]')
            assert (
                download.value.path().read_bytes() == (page.parent / "figures" / name).read_bytes()
            )


def test_one_condition_is_drawn_alone_and_replaces_nothing(sweep_page):
    before = sweep_page.read_bytes()
    alone = report(sweep_page.parent, condition="SMOKE RUN, deadline 10, cost 0.05")
    assert sweep_page.read_bytes() == before
    assert "cost 0.05" in alone.read_text("utf-8")
    assert "cost 0.04" not in alone.read_text("utf-8")
    with pytest.raises(InputError, match="unknown condition"):
        report(sweep_page.parent, condition="cost 7")


def test_results_display_in_a_notebook():
    result = evaluate(BoundRule(TASK, 1.0, 0.2), TASK, 200, name=NAME)
    assert f"{solve(TASK).value:g}" in solve(TASK)._repr_html_()
    assert f"{result.regret:.5f}" in result._repr_html_()
    shown = fit(result.trials, {NAME: TASK}, models=["constant"], flaws=False)._repr_html_()
    assert "In 200 trials, the subject" in shown
    assert "<script>" not in shown


def test_report_of_a_fit_keeps_subject_names_as_text(tmp_path):
    tables = [
        evaluate(BoundRule(TASK, 1.0, 0.2), TASK, 150, len(name), name=name).trials
        for name in (NAME, "007", "'-x")
    ]
    fit(pd.concat(tables).drop(columns="target"), TASK, models=["constant"], flaws=False).save(
        tmp_path
    )
    html = report(tmp_path, inside=True).read_text("utf-8")
    inside = (tmp_path / "inside.html").read_text("utf-8")
    assert "<script>" not in html + inside
    assert "<td>007</td>" in inside
    assert "No cost was given, so regret assumes 0.01 a sample" in html
    for name in ("subjects", "subject_estimates", "figures/each_subject"):
        assert list(pd.read_csv(tmp_path / f"{name}.csv")["subject"].unique()) == [
            f"'{NAME}",
            "007",
            "''-x",
        ]


@pytest.mark.filterwarnings("ignore:the agent")
@pytest.mark.parametrize("action", [0, 2])
def test_a_trivial_decider_gets_a_report_too(action, tmp_path):
    evaluate(lambda _: action, Task(cost=0.05, evidence="gaussian"), 100).save(tmp_path)
    html = report(tmp_path).read_text("utf-8")
    assert "Far from the optimum" in html
    assert "cannot be seen" in html


def test_missing_results_are_named(tmp_path, capsys):
    folder = shutil.copytree(STORED / "sweep", tmp_path / "sweep")
    first, second = sorted((folder / "runs").iterdir())
    (first / "trials.csv").unlink()
    assert main(["report", str(folder)]) == 1
    assert "trials.csv is missing" in capsys.readouterr().err
    assert "This report is partial" in (folder / "report.html").read_text("utf-8")
    shutil.rmtree(second)
    with pytest.raises(InputError, match=r"no finished run.*seed 1 \(not finished\)"):
        report(folder)


def test_a_sweeps_report_gives_each_seeds_bound_and_the_constant_bounds_loss(tmp_path):
    folder = shutil.copytree(STORED / "sweep", tmp_path / "sweep")
    page = report(folder, inside=True).read_text("utf-8")
    assert "across seeds" in page
    assert 'href="inside.html"' in page
    assert "Activity before the choice" in (folder / "inside.html").read_text("utf-8")
    assert "Activity before the choice" not in page
    drawn = pd.read_csv(folder / "figures/bound_by_seed.csv")
    task = Task(deadline=4)
    for run in pd.read_csv(folder / "runs.csv").itertuples():
        own = analyses.policy_bound(load_agent(folder / run.folder), task, 3)
        rows = drawn[drawn["seed"] == run.seed]
        for column in ("step", "bound_log10"):
            assert rows[column].tolist() == pytest.approx(own[column].tolist(), nan_ok=True)
    best = max(BoundRule(task, tenths / 10 + 0.05).behaviour.value for tenths in range(40))
    (loss,) = pd.read_csv(folder / "figures/scores.csv")["best_constant_bound_regret"]
    assert loss == pytest.approx(solve(task).value - best, abs=1e-6)


def test_a_task_whose_sides_pay_differently_gets_a_bound_for_each(tmp_path):
    task = Task(deadline=6, reward={"a": 1, "b": 2})
    evaluate(solve(task).policy, task, 3_000).save(tmp_path)
    report(tmp_path, inside=True)
    table = pd.read_csv(tmp_path / "figures/bounds_by_side.csv").query("step == 3")
    sides = table.set_index("side")["evidence_log10"]
    assert 0 < sides["B"] < -sides["A"]
