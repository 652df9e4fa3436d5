import pandas as pd
import pytest
from tasks import BEADS

from hetevidence_gym import ActiveTask, InputError, Task
from hetevidence_gym.experiments.core.kinds_of_trials import COLUMNS, as_trials
from hetevidence_gym.experiments.core.spreadsheet import csv_bytes
from hetevidence_gym.experiments.people.reading import cells as sheets
from hetevidence_gym.experiments.people.reading.layouts import Options, read_trial_table

pytestmark = pytest.mark.usefixtures("brief_fits")

SHORT = Task(deadline=3)
CLEAN = (
    "subject,trial,target,stimuli,samples,choice\ns1,1,A,0 3 1,2,A\ns1,2,B,7 4 5,3,\ns2,1,B,6,1,B\n"
)


def read(source, task=SHORT, columns=None, names=None, labels=("A", "B"), sheet=None, **more):
    table, _ = read_trial_table(source, task, Options(columns, names, labels, sheet, **more))
    seen = [
        " ".join(s.split()[:n]) for s, n in zip(table["stimuli"], table["samples"], strict=True)
    ]
    return table.assign(stimuli=seen)[list(COLUMNS)].to_numpy().tolist()


EXPECTED = [
    ["s1", "1", "A", "0 3", 2, "A"],
    ["s1", "2", "B", "7 4 5", 3, ""],
    ["s2", "1", "B", "6", 1, "B"],
]


@pytest.fixture
def saved(tmp_path):
    def save(text):
        path = tmp_path / "trials.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return save


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", "\t"),
        "\ufeff" + CLEAN.replace(",", ";").replace("\n", "\r\n").replace(";2;A", ";2,0;A"),
        "Pilot, week 1,,,,\n\n" + CLEAN.replace("\ns2", "\n,,,,,\n\ns2") + "\n\n",
        CLEAN.replace(",", " , ").replace("A", "a").replace("choice", "CHOICE"),
        CLEAN.replace("0 3 1", '"[0, 3, 1]"').replace("3,\n", "3,NA\n"),
        "subject,trial,target,S1,S2,S3,samples,choice\ns1,1,A,0,3,1,2,A\ns1,2,B,7,4,5.0,3,\ns2,1,B,6,,,1,B",
        "subject,trial,target,stimulus,choice\ns1,1,A,0,\ns1,1,A,3,A\ns1,2,B,7,\ns1,2,,4,\ns1,2,,5,\ns2,1,B,6,B",
        "subject,trial,step,target,stimulus,choice\ns1,1,2,A,3,A\ns1,2,1,B,7,\ns1,2,3,B,5,\ns1,1,1,A,0,A\ns1,2,2,B,4,\ns2,1,1,B,6,B",
    ],
)
def test_every_way_of_saving_reads_the_same(text, saved):
    assert read(saved(text)) == EXPECTED


def test_workbooks_parquet_and_frames(saved, tmp_path):
    frame = pd.read_csv(saved(CLEAN))
    assert read(frame) == read(frame.set_index(["subject", "trial"])) == EXPECTED
    frame.assign(stimuli=[[0, 3, 1], [7, 4, 5], [6]]).to_parquet(tmp_path / "t.parquet")
    assert read(tmp_path / "t.parquet") == EXPECTED
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        pd.DataFrame({"notes": ["none"]}).to_excel(book, sheet_name="about")
        frame.to_excel(book, sheet_name="day 1", startrow=2, startcol=1, index=False)
    assert read(tmp_path / "t.xlsx") == EXPECTED
    with pd.ExcelWriter(tmp_path / "t.xlsx", mode="a") as book:
        frame[:1].to_excel(book, sheet_name="day 2")
    with pytest.raises(InputError, match="day 1, day 2"):
        read(tmp_path / "t.xlsx")
    assert read(tmp_path / "t.xlsx", sheet="Day 2") == EXPECTED[:1]


def test_a_labs_own_names_and_decimal_commas(saved):
    columns = {"subject": "Rat", "stimuli": "cue", "choice": "Side Poked"}
    text = "rat,cue_1,cue_2,side poked\nr,Red,blue,LEFT\n"
    names = ["red", "blue", *"cdefgh"]
    assert read(saved(text), SHORT, columns, names, ["left", "right"]) == [
        ["r", 1, "", "0 1", 2, "A"]
    ]
    gaussian = saved("stimuli;samples;choice\n1,5 -2,25;2;B\n")
    assert read(gaussian, Task(evidence="gaussian"))[0][3] == "1.5 -2.25"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("7 4", "7 9"), "row 3: unknown stimulus '9'"),
        ("title\n\n" + CLEAN.replace("6,1", "6,2"), "row 6: samples is 2, but only 1"),
        (CLEAN.replace("4 5,3", "4 5 5,4"), "row 3: .*the deadline, 3"),
        (CLEAN.replace("6,1", "6,0.5"), "row 4: samples is '0.5'"),
        (CLEAN.replace("1,B\n", "1,C\n"), "row 4: choice is 'C'"),
        (CLEAN.replace("choice", "answer"), "no column 'choice'.*answer"),
        (CLEAN.replace("target", "choice"), "'choice' twice"),
        (CLEAN.replace("0 3 1", "0,3,1"), "row 2: .*beyond the last column"),
        (CLEAN.replace(",1,B\n", ",1"), "row 4: it ends before its choice"),
        (CLEAN.replace("s2", ""), "row 4: subject is empty"),
        ("trial,s1,s2,choice\n1,,3,A", "row 2: stimulus 1 is empty"),
        ("trial,stimulus,choice\n1,0,A\n1,3,B", "row 3: choice is 'B', unlike"),
        ("trial,stimulus,choice\n1,0,A\n2,3,B\n1,1,A", "row 4: trial 1 resumes"),
        ("trial,step,stimulus,choice\n1,1,0,A\n1,1,3,A", "row 3: position 1"),
        ('stimuli,samples,choice,note\n0,1,A,"late\n7,1,B,\n', "row 2: .*quote left open"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (CLEAN.splitlines()[0], "no trials"),
        ("", "no column"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(text, message, saved):
    with pytest.raises(InputError, match=f"trials.csv: .*{message}"):
        read(saved(text))


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("[3,5,-2,4]", "3.0 5.0 -2.0 4.0"),
        ("[1.5,2.5]", "1.5 2.5"),
        ("[3,5]", "3.0 5.0"),
        ("3,5,-2,4", "3.0 5.0 -2.0 4.0"),
        ("1.5,2.5", "1.5 2.5"),
        ("[ 1.5 -2. ]", "1.5 -2.0"),
        ("3,5 -2,4", "3.5 -2.4"),
        ("3,5, -2,4", "3.5 -2.4"),
    ],
)
def test_commas_among_gaussian_samples(cell, expected):
    frame = pd.DataFrame({"stimuli": [cell], "samples": len(expected.split()), "choice": "A"})
    assert read(frame, Task(evidence="gaussian"))[0][3] == expected


def test_a_formula_with_no_stored_value_is_named(saved, tmp_path):
    frame = pd.read_csv(saved(CLEAN)).assign(note="=1+1")
    frame.to_excel(tmp_path / "t.xlsx", index=False)
    assert read(tmp_path / "t.xlsx") == EXPECTED
    frame.loc[2, "choice"] = "=C4"
    frame.to_excel(tmp_path / "t.xlsx", index=False)
    with pytest.raises(InputError, match="cell Sheet1!F4 is a formula"):
        read(tmp_path / "t.xlsx")


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_text_and_missing_choices_however_pandas_holds_them(dtype):
    table = pd.DataFrame({"subject": ["=1+1", "x"], "stimuli": "0 1 2", "choice": ["A", None]})
    table = table.astype(dtype).assign(samples=3)
    assert as_trials(table, SHORT).choice.tolist() == [0, -1]
    assert [row[-1] for row in read(table)] == ["A", ""]
    assert csv_bytes(table).splitlines()[1:] == [b"'=1+1,0 1 2,A,3", b"x,0 1 2,,3"]


def test_size_limit(saved, monkeypatch):
    monkeypatch.setattr(sheets, "MAX_ROWS", 2)
    with pytest.raises(InputError, match="limit of 2"):
        read(saved(CLEAN))


JAR = Task(evidence=BEADS, deadline=4)
HEAD = "subject,trial,stimuli,samples,choice\n"
DRAWN = [["p", "1", "", "0 1 1", 3, "B"], ["p", "2", "", "0 0", 2, ""]]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (HEAD.replace("subject", "Participant ID") + "p,1,0 1 1,3,B\np,2,0 0,2,<NA>", {}),
        (HEAD + "p,1,RBB,3,2\np,2,rr,2,0", {"names": ["R", "B"], "labels": [1, 2], "missing": [0]}),
        (HEAD + "p,1,011,3,B\np,2,00,2,", {}),
        (
            "subject,trial,jar,samples,key,part\np,,,, ,intro\n"
            'p,1,"[""red bead"",""blue bead"",""blue bead""]",3,j,main\n'
            'p,2,"red bead, red bead",2,null,main',
            {
                "columns": {"stimuli": "jar", "choice": "key"},
                "names": ["red bead", "blue bead"],
                "labels": ["f", "j"],
                "where": {"Part": "main"},
            },
        ),
        (
            "subject,trial,stimulus,choice,step\np,1,-1,B,1\np,1,0,B,2\np,1,1,B,3\np,2,-1,,1\np,2,-2,,2",
            {"cumulative": True},
        ),
        (HEAD + "p,1,-0.37 0 0.37,3,B\np,2,-0.37 -0.74,2,", {"cumulative": True}),
        ("subject,trial,samples,choice,s1,s2,s3,s4\np,1,3,B,0,1,1,-1\np,2,2,,0,0,-1,-1", {}),
        (
            (HEAD + "p,1,0 1 1,3,B\np,2,0 0,2,").replace(",", "\t").encode("utf-16"),
            {"encoding": "utf-16"},
        ),
        (
            HEAD.replace("samples", "RT") + "p,1,0 1 1 0,0.6,B\np,2,0 0 1,0.59,",
            {"sample_seconds": 0.2},
        ),
    ],
)
def test_files_as_labs_save_them(text, options, saved):
    assert read(saved(text), JAR, **options) == DRAWN


def test_trial_numbers_may_restart_in_each_block(saved):
    rows = ["1,1,2,1,B,.5", "2,1,2,0,A,.9", "1,1,1,0,B,.4", "2,1,1,0,A,.9"]
    text = "\n".join(["Block,trial,sample_idx,stimulus,choice,pupil", *rows])
    table, _ = read_trial_table(saved(text), JAR, Options())
    assert table[["block", "stimuli", "pupil"]].to_numpy().tolist() == [
        [1, "0 1", ".4 .5"],
        [2, "0 0", ".9 .9"],
    ]


def test_what_is_unused_or_left_out_is_kept_or_counted(saved):
    text = (
        "Mouse,stimuli,samples,choice,Dose,Code,part\nm,0,1,A,-0.5,007,a\nm,1,1,B,2,8,a\nm,,,,,,b"
    )
    table, notes = read_trial_table(saved(text), JAR, Options(where={"part": "a"}))
    assert (table["Dose"].tolist(), table["Code"].tolist()) == ([-0.5, 2], ["007", "8"])
    assert "1 of 3 rows are left out, as their part is not a" in notes
    assert any(note.endswith("Mouse, Dose, Code, part") for note in notes)
    assert any("'Mouse' looks like the subject" in note for note in notes)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (HEAD + "p,1,11,3,B\np,2,0,2,", {}, "row 2: .*leading zeros"),
        (HEAD + "p,1,0 -1 1,3,B", {}, "row 2: unknown stimulus '-1'"),
        (HEAD + "p,1,1 3,2,B", {"cumulative": True}, "row 2: the running total moves"),
        (HEAD + "p,1,1,1,B", {"where": {"subjet": "p"}}, "Did you mean 'subject'"),
        (HEAD + "p,1,1,1,B", {"where": {"subject": "q"}}, "no row has subject = q"),
        (HEAD + "p,1,1,1,B", {"missing": ["b"]}, "also one of choice_labels"),
        (HEAD + "p,1,1,1,B", {"encoding": "klingon"}, "unknown encoding"),
        ("stimuli,rt,choice\n1,0.3,B", {}, "--sample-seconds"),
        ("stimuli,samples,choice,stopped\n1,1,B,Free\n1,1,B,no", {}, "row 3: stopped must be"),
    ],
)
def test_an_ambiguous_file_or_option_is_refused(text, options, message, saved):
    with pytest.raises(InputError, match=message):
        read(saved(text), JAR, **options)


HEAD, *ROWS = CLEAN.splitlines()


@pytest.mark.parametrize(
    "text",
    [
        "\n".join([HEAD, *ROWS[:2], "\ufeff" + HEAD.upper(), ROWS[2]]),
        "\n".join([HEAD, *ROWS[:2], "trial,subject,target,stimuli,samples,choice", "1,s2,B,6,1,B"]),
        '"subject" "trial" "target" "stimuli" "samples" "choice"\n"4" "s1" 1 "A" "0 3 1" 2 "A"\n'
        '"7" "s1" 2 "B" "7 4 5" 3 NA\n"9" "s2" 1 "B" "6" 1 "B"\n',
        "\n".join(
            [
                HEAD.replace(",", "\t"),
                *(f"{n}\t" + r.replace(",", "\t") for n, r in enumerate(ROWS, 1)),
            ]
        ),
        "\n".join(
            [HEAD + ",welcome.started", "s1,,,,,,0.03", *(row + "," for row in ROWS), ",,,,,,9"]
        ),
        "subject,trial,target,stimulus,choice\ns1,1,A,0,\ns1,1,A,3,A\ns1,1,A,1,\ns1,2,B,7,\ns1,2,B,4,\n"
        "s1,2,B,5,\ns2,1,B,6,B\n",
    ],
)
def test_files_as_other_programs_write_or_join_them(text, saved):
    assert read(saved(text)) == EXPECTED


def test_a_folder_or_a_list_of_files_is_one_table(tmp_path):
    for name, rows in {"s1": ROWS[:2], "s2": ROWS[2:]}.items():
        lines = (line.partition(",")[2] for line in (HEAD, *rows))
        (tmp_path / f"{name}.csv").write_text("\n".join(lines))
    (tmp_path / "ages.csv").write_text("subject,age\ns1,20")
    table, notes = read_trial_table(tmp_path, SHORT, Options())
    assert table[["subject", "samples"]].to_numpy().tolist() == [["s1", 2], ["s1", 3], ["s2", 1]]
    assert "1 files hold no trials, and are left out: ages.csv" in notes
    assert len(read([tmp_path / "s1.csv", tmp_path / "s2.csv"])) == 3
    (tmp_path / "s3.csv").write_text((tmp_path / "s2.csv").read_text().replace("6", "9"))
    with pytest.raises(InputError, match=r"row 2 of s3\.csv: unknown stimulus"):
        read(tmp_path)
    (tmp_path / "s3.csv").write_text((tmp_path / "s2.csv").read_text())
    with pytest.raises(InputError, match="the same trials as s2"):
        read(tmp_path)


def test_a_condition_on_one_row_belongs_to_that_trial_alone(saved):
    text = "subject,trial,stimulus,choice,condition\na,1,0,,\na,1,1,A,x\n"
    text += "a,2,5,,\na,2,6,B,y\nb,1,7,B,\n"
    table, _ = read_trial_table(saved(text), SHORT, Options())
    assert table["condition"].tolist() == ["x", "y", "unnamed"]
    assert table["samples"].tolist() == [2, 2, 1]


def test_labels_that_are_surely_the_same_are_merged_and_others_are_not(saved):
    text = "subject,stimuli,samples,choice,condition\n007,0,1,A,1.0\n7,0,1,A,1\n7,0,1,A,#N/A\n"
    table, _ = read_trial_table(saved(text), SHORT, Options())
    assert table["condition"].tolist() == ["1", "1", "unnamed"]
    table, _ = read_trial_table(saved(text), {"1": SHORT}, Options(where={"subject": "007"}))
    assert table[["subject", "condition"]].to_numpy().tolist() == [["007", "1"]]


def test_a_timeout_needs_no_rt(saved):
    text = "stimuli,rt,choice\n0 1 2 3,0.45,A\n0 1 2 3,,\n"
    assert [row[4] for row in read(saved(text), sample_seconds=0.2)] == [2, 3]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("stimuli,rt,choice\n0 1 2,350,A\n", {"sample_seconds": 0.2}, "milliseconds.*200"),
        ("s1,s2,s3,choice\n1,2,0,A\n", {"missing": [0]}, "also a stimulus"),
        (
            "trial,stimulus,choice\n1,0,\n1,1,A\n1,0,\n1,1,A\n2,0,\n2,1,A\n",
            {},
            "row 4.*pasted twice",
        ),
        ("trial,stimulus,t,choice\n1,0,.1,A\n1,1,.3,A\n1,0,.1,A\n1,1,.3,A\n", {}, "pasted twice"),
    ],
)
def test_what_would_be_misread_is_refused(text, options, message, saved):
    with pytest.raises(InputError, match=message):
        read(saved(text), Task(), **options)


def test_records_a_stop_row_and_a_condition_of_two_columns(tmp_path):
    task = Task(evidence=BEADS, deadline=5)
    (tmp_path / "a.json").write_text(
        '[{"stimuli": [0, 0], "samples": 2, "choice": "A", "jar": 0.6, "Fee": 0.0},'
        ' {"stimuli": [1], "samples": 1, "choice": "B", "jar": 0.8, "Fee": 0.4}]'
    )
    (tmp_path / "b.csv").write_text(
        "trial,draw,stimulus,choice,jar,fee\n1,1,0,A,0.6,0.0\n1,2,0,A,0.6,0.0\n1,99,,A,0.6,0.0\n"
        "2,1,1,B,0.8,0.4\n2,99,,B,0.8,0.4\n"
    )
    for name in ("a.json", "b.csv"):
        table, _ = read_trial_table(tmp_path / name, task, Options({"condition": "jar + fee"}))
        found = table[["stimuli", "samples", "choice", "condition"]].to_numpy().tolist()
        assert found == [["0 0", 2, "A", "0.6 0"], ["1", 1, "B", "0.8 0.4"]]
    (tmp_path / "c.json").write_text('{"stimuli": []}')
    (tmp_path / "d.mat").write_text("")
    for name in ("c.json", "d.mat"):
        with pytest.raises(InputError, match=r"recipes\.md"):
            read_trial_table(tmp_path / name, task, Options())


def test_sources_may_be_numbered_from_one():
    rows = pd.DataFrame(
        {"sources": ["1 1 2", "23"], "stimuli": ["1 1 0", "0 1"], "samples": [3, 2]}
    )
    options = Options(choice_labels=[1, 2, 3], source_names=[1, 2, 3])
    table, _ = read_trial_table(rows.assign(choice=[1, 3]), ActiveTask.items(3), options)
    assert table["sources"].tolist() == ["A A B", "B C"]
