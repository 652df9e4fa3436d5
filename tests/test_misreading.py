"""Small files that look right and can be read wrongly."""

import tracemalloc

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hetevidence_gym import ActiveTask, InputError, Task
from hetevidence_gym.experiments import analyses, evaluate
from hetevidence_gym.experiments.core.dataset import as_dataset
from hetevidence_gym.experiments.core.labels import with_decimal_points
from hetevidence_gym.experiments.core.spreadsheet import csv_bytes
from hetevidence_gym.experiments.people.describe import scores_of
from hetevidence_gym.experiments.people.reading.layouts import Options, read_trial_table
from hetevidence_gym.normative import solve

HEADER = "subject,stimuli,samples,choice\n"


@pytest.fixture
def read(tmp_path):
    def table(text, task=None, **options):
        (tmp_path / "trials.csv").write_text(text)
        return read_trial_table(tmp_path / "trials.csv", task or Task(), Options(**options))[0]

    return table


def numbers(*cells):
    return with_decimal_points(pd.Series(cells, dtype="string"), "x").astype(float).tolist()


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["0,950", "1,250"], [0.95, 1.25]),
        (["1,5", "32,000"], [1.5, 32]),
        (["1,250", "1,000,000"], [1250, 1e6]),
        (["950.5", "1,250"], [950.5, 1250]),
        (["1.250,5", "32.000"], [1250.5, 32000]),
        (["1.250", "2.500", "3"], [1.25, 2.5, 3]),
        (["950", "1,250"], None),
        (["950", "1.250"], None),
        (["0.5", "0,5", "1,250"], None),
    ],
)
def test_the_column_decides_what_a_mark_means(cells, expected):
    if expected:
        assert numbers(*cells) == expected
    else:
        with pytest.raises(InputError, match=r"could be 1250 or 1\.25"):
            numbers(*cells)


@given(
    cents=st.lists(st.integers(-(10**10), 10**10), min_size=1, max_size=5),
    digits=st.sampled_from([0, 2, 3]),
    marks=st.sampled_from([".", ".,", ",", ",."]),
)
def test_numbers_are_read_as_they_were_meant_or_refused(cents, digits, marks):
    values = [950, *(round(each / 100, digits) for each in cents)]
    swap = str.maketrans({".": marks[0], ",": marks[1:]})
    try:
        found = numbers(*(f"{each:,.{digits}f}".translate(swap) for each in values))
    except InputError:
        assert (digits, len(marks)) == (0, 2)
    else:
        assert found == values


def test_thousands_are_never_taken_for_decimals(read, tmp_path):
    (people := tmp_path / "people.csv").write_text('subject,income\np1,950\np2,"32,000"\n')
    with pytest.raises(InputError, match="row 3: income is '32,000'"):
        read(HEADER + "p1,0,1,A\np2,0,1,A", participants=people)
    with pytest.raises(InputError, match="row 3: rt is '1,250'"):
        read('stimuli,rt,choice\n0 0 0 0,950,A\n7 7 7 7 7 7,"1,250",B', sample_seconds=200)
    table = read('stimuli,samples,choice,condition,pay\n0,1,A,1,950\n0,1,A,"1,000","1,250"')
    assert table[["condition", "pay"]].to_numpy().tolist() == [["1", "950"], ["1,000", "1,250"]]


@pytest.mark.parametrize("stimuli", ["0,,1,0,2", "0; ;1;0", ",0,1,2", "['0','','1','2']", "0||1|2"])
def test_a_gap_among_the_stimuli_is_refused(stimuli, read):
    with pytest.raises(InputError, match=r"row 2: stimulus \d is empty"):
        read(f'{HEADER}p1,"{stimuli}",3,B')
    assert read(f'{HEADER}p1,"0,1,2,,",3,B')["stimuli"][0] == "0 1 2"


def test_a_gap_among_running_totals_is_refused(read):
    with pytest.raises(InputError, match="row 2: running total 2 is empty"):
        read("s1,s2,s3,choice\n0.3,,0.9,B", cumulative=True)


def test_1_and_1_point_0_are_one_subject_and_01_another(read):
    table = read(HEADER + "".join(f"{name},0,1,A\n" for name in ("1", "1.0", "01", "1.10", "1.1")))
    assert table["subject"].tolist() == ["1", "1", "01", "1.10", "1.1"]
    assert read("trial,stimulus,choice\n1,0,\n1.0,2,A")["stimuli"].tolist() == ["0 2"]


def looking(*names, choices=("A", "B")):
    sources = [{"name": name, "p": [[0.7, 0.3], [0.3, 0.7]], "cost": 0.01} for name in names]
    return ActiveTask([[1, 0], [0, 1]], sources, 4, choices=choices, states=choices)


def test_a_gap_among_the_sources_is_refused(read):
    task = looking("glance", "stare")
    with pytest.raises(InputError, match="row 3: it has a stimulus, but no source"):
        read("trial,source,stimulus,choice\n1,glance,0,\n1,,1,\n1,stare,1,\n1,glance,,B", task)
    with pytest.raises(InputError, match="row 2: a source is empty"):
        read('sources,stimuli,samples,choice\n"glance,,stare,stare",0 1 1,3,B', task)


def test_our_own_table_reads_back_as_it_was_written(read):
    task = looking("=1+1", choices=("-1", "+1"))
    written = evaluate(solve(task).policy, task, 20, name="@home").trials
    table = read(csv_bytes(written).decode(), task, choice_labels=task.actions.choices)
    assert table[written.columns].astype(str).equals(written.astype(str))


def test_a_table_of_thousands_of_columns(read):
    header = ",".join(f"s{n}" for n in range(1, 1_501))
    assert read(f'{header},choice\n"0",1{"," * 1_499}A')["stimuli"].tolist() == ["0 1"]


def test_a_formatted_cell_in_the_last_column_costs_nothing(tmp_path):
    book = openpyxl.Workbook()
    for row in [["stimuli", "samples", "choice"], *[["0 1", 2, "A"]] * 1_000]:
        book.active.append(row)
    book.active["XFD1"].font = openpyxl.styles.Font(bold=True)
    book.save(tmp_path / "wide.xlsx")
    tracemalloc.start()
    table, _ = read_trial_table(tmp_path / "wide.xlsx", Task(), Options())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (len(table), peak < 20e6) == (1_000, True)


def test_a_trial_with_no_answer_is_not_a_quick_and_faultless_one():
    answered = pd.DataFrame(
        {"subject": "a", "stimuli": "7 0 7 7", "samples": [3, 4], "choice": "A"}
    )
    silent = pd.DataFrame({"subject": ["a", "b", "b"], "stimuli": "7", "samples": 1, "choice": ""})
    table = pd.concat([answered, silent], ignore_index=True)
    alone, (whole, (a, b), *_) = (scores_of(as_dataset(each, Task())) for each in (answered, table))
    for score in (whole, a):
        assert (score["regret"], score["mean_samples"]) == (alone[0]["regret"], 3.5)
    assert (b["regret"], b["mean_samples"], b["unfinished"]) == (None, None, 2)
    assert np.array_equal(analyses.decision_times(table, Task())["share"], [0, 0, 0, 0.5, 0.5])
    with pytest.raises(InputError, match="no trial has a choice"):
        scores_of(as_dataset(silent, Task()))
