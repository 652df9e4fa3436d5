import os
import re
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest

from hetevidence_gym import InputError, Task
from hetevidence_gym.experiments import analyses, evaluate, fit, report
from hetevidence_gym.experiments.cli import main
from hetevidence_gym.experiments.reports.findings import answer
from hetevidence_gym.normative import BoundRule, solve

NAME = "=1+$\\x$<script>alert(1)</script>"
TASK = Task(deadline=10)
STORED = Path(__file__).parent / "stored" / "version-1"


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    folder = tmp_path_factory.mktemp("result")
    collapsing = BoundRule(TASK, [1.3] * 7 + [1.1, 0.9, 0.7], 0.15)
    evaluate(collapsing, TASK, 10_000, name=NAME).save(folder)
    return report(folder)


def test_findings_follow_the_data(page):
    html = page.read_text("utf-8")
    assert "Is there early commitment? No, none is found." in html
    assert "Does the bound collapse? Yes: the bound falls by 0.6" in html
    assert "Here: deadline 10; assumed by default: cost 0.01," in html


@pytest.mark.parametrize(
    ("findings", "expected"),
    [
        ("-" * 10, r"No: it is found in 0 of 10 runs\.$"),
        (
            "r--",
            r"No: it is found in 0 of 3 runs\. The opposite is found in 1 of 3: the bound falls",
        ),
        (
            "fr?",
            r"In some runs: it is found in 1 of 3 runs, where the bound rises.*In 1 of 3 .*cannot",
        ),
        ("ff", "Yes: it is found in 2 of 2"),
        ("r", r"No, none is found\. The opposite"),
        ("??", "These data cannot say"),
    ],
)
def test_every_mix_of_findings_gets_a_plain_answer_first(findings, expected):
    names = {"f": "found", "r": "reversed", "-": "not found", "?": "not identified"}
    calls = pd.DataFrame({"condition": "c", "size_log10": 0.2, "finding": map(names.get, findings)})
    assert re.match(rf"Is there early commitment\? {expected}", answer("early commitment", calls))
    if "f" not in findings and findings != "??":
        assert "cannot rule out one of 0.60" in answer("early commitment", calls.assign(high=0.6))


def test_page_is_self_contained_and_figures_come_three_ways(page):
    html = page.read_text("utf-8")
    assert not re.search(r'(src|href)="(?!data:|#)', html)
    drawn = list(page.parent.glob("figures/*.svg"))
    assert len(drawn) == html.count("<img") > 10
    assert all(each.with_suffix(kind).stat().st_size for each in drawn for kind in (".png", ".csv"))


def test_names_stay_text(page):
    assert "<script>" not in page.read_text("utf-8")
    assert "&lt;script&gt;" in page.read_text("utf-8")
    assert pd.read_csv(page.parent / "figures/scores.csv")["condition"][0] == f"'{NAME}"
    assert pd.read_csv(page.parent / "trials.csv")["subject"][0] == f"'{NAME}"


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
@pytest.mark.parametrize("width", [375, 1400])
def test_page_fits_the_window(page, width, tmp_path):
    # Chromium's windows cannot be as narrow as a phone, so the page goes in a frame.
    probe = tmp_path / "probe.html"
    measure = """
        const page = this.contentDocument, root = page.documentElement;
        const broken = [...page.images].filter(image => !image.naturalWidth).length;
        document.title = [root.scrollWidth - root.clientWidth, broken, page.images.length > 10];
    """
    probe.write_text(f'<iframe src="{page.as_uri()}" width="{width}" onload="{measure}"></iframe>')
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--allow-file-access-from-files",
        "--dump-dom",
    ] + ["--no-sandbox"] * (os.geteuid() == 0)
    offline = "--host-resolver-rules=MAP * ~NOTFOUND"
    command = [
        "chromium",
        *flags,
        offline,
        f"--user-data-dir={tmp_path / 'profile'}",
        probe.as_uri(),
    ]
    shown = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    assert "<title>0,0,true</title>" in shown.stdout


def test_report_of_a_fit_keeps_subject_names_as_text(tmp_path):
    tables = [
        evaluate(BoundRule(TASK, 1.0, 0.2), TASK, 150, len(name), name=name).trials
        for name in (NAME, "007", "'-x")
    ]
    fit(pd.concat(tables).drop(columns="target"), TASK).save(tmp_path)
    html = report(tmp_path).read_text("utf-8")
    assert "<script>" not in html
    assert "<td>007</td>" in html
    assert "No cost was given, so regret assumes 0.01 a sample" in html
    for name in ("subjects", "subject_estimates", "figures/subjects"):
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
    assert "not identified" in html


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
    report(folder := shutil.copytree(STORED / "sweep", tmp_path / "sweep"))
    drawn = pd.read_csv(folder / "figures/bound_by_seed.csv")
    task = Task(deadline=4)
    for run in pd.read_csv(folder / "runs.csv").itertuples():
        own = analyses.bound_by_step(pd.read_csv(folder / run.folder / "trials.csv"), task, 3)
        rows = drawn[drawn["seed"] == run.seed]
        for column in ("decisions", "bound_log10"):
            assert rows[column].tolist() == pytest.approx(own[column].tolist(), nan_ok=True)
    best = max(BoundRule(task, tenths / 10 + 0.05).behaviour.value for tenths in range(40))
    (loss,) = pd.read_csv(folder / "figures/scores.csv")["best_constant_bound_regret"]
    assert loss == pytest.approx(solve(task).value - best, abs=1e-6)
