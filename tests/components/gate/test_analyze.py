from datetime import date, timedelta
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from components.core.errors import BadInputError
from components.gate.analyze import Columns, judge_rows
from components.gate.csv_input import decode_sheet
from components.spec.gate import Gate
from tests.components.gate.commands import meshmark, meshmark_json
from tests.components.gate.runs import noisy

DAYS = [date(2026, 1, 8) + timedelta(days=day) for day in range(12)]
VALUES = [round(value, 4) for value in noisy(10, 2.0) + noisy(2, 2.4)]
EXPECTED = [("café", f"{day}", value, value > 2.2) for day, value in zip(DAYS, VALUES, strict=True)]


def sheet(row="café,{day},{value}", header="name,time,step_time_s", comma=False):
    values = [str(value).replace(".", "," if comma else ".") for value in VALUES]
    return "\n".join([header, *(row.format(day=d, value=v) for d, v in zip(DAYS, values, strict=True))]) + "\n"


def judged(text, **layout):
    rows = judge_rows(text, "runs.csv", Columns(**layout), Gate())
    return [(row.name, row.time, row.value, row.regressed) for row in rows]


SPELLINGS = {
    "plain": sheet().encode(),
    "byte-order mark and CRLF": sheet().replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16 with tabs": sheet().replace(",", "\t").encode("utf-16"),
    "semicolons and decimal commas": sheet("café;{day:%d.%m.%Y};{value}", "name;time;step_time_s", comma=True).encode(),
    "quoted decimal commas": sheet('"café", "{day}", "{value}"', comma=True).encode(),
    "title": ('sep=,\nNightly runs, "A3\n,,\n\n' + sheet()).encode(),
    "empty rows and comments": sheet("café,{day},{value}\n,,\n  \n# checked").encode(),
    "rows commented out": sheet("café,{day},{value}\n# café,{day},9\n# new driver, see the ticket").encode(),
    "spaces and spare columns": sheet(" {value} s , x,café ,{day}  ,,", "Step Time (s),Note, NAME ,Time,,").encode(),
    "repeated header": sheet("café,{day},{value}\nname,time,step_time_s").encode(),
    "joined files": sheet().replace("\ncafé,2026-01-12", "\n\ufeffcafé,2026-01-12").encode(),
    "decomposed accent": sheet("cafe\u0301,{day},{value}").encode(),
    **{
        form: sheet(f'café,"{{day:{form}}}",{{value}}').encode()
        for form in ("%m/%d/%Y", "%d/%m/%y", "%Y/%m/%d", "%b %d, %Y", "%d-%b-%Y", "%A %d %B %Y", "%m/%d/%Y 12:00 AM")
    },
    "time before date": sheet("café,00:00 {day:%d/%m/%Y},{value}").encode(),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_files_as_people_save_them_give_the_same_result(spelling):
    assert judged(decode_sheet(SPELLINGS[spelling], "runs.csv", pytest.fail)) == EXPECTED


def test_a_no_break_space_does_not_split_a_history():
    text = sheet("llama 7b,{day},{value}")
    assert judged(text.replace(" ", "\u00a0", 5)) == judged(text)


@pytest.mark.parametrize("name", ["Big one", "big one.", "big  one", "\uff42ig one", "big\u200b one", "\x1b[1mbig one"])
def test_a_name_that_may_be_another_one_retyped_is_pointed_out_once(name):
    rows = [f"{each},{run},1" for run, each in enumerate(["big one", "big two", name, name])]
    Path("runs.csv").write_text("\n".join(["name,time,step_time_s", *rows]), encoding="utf-8")
    done = meshmark("analyze", "runs.csv")
    assert "in 3 benchmarks" in done.stdout
    assert done.stderr.count("is judged apart") == 1
    assert f"line 4: {name!r} is judged apart from 'big one'" in done.stderr


def test_rows_are_judged_in_order_of_time_and_given_in_the_files_order():
    header, *rows = sheet().splitlines()
    assert judged("\n".join([header, *reversed(rows)])) == EXPECTED[::-1]


def test_runs_of_one_day_keep_the_files_order():
    rows = judge_rows("name,time,step_time_s\na,1,1\na,2,1\na,2,1\nb,2,1\nb,1,1", "f", Columns(), Gate())
    assert [row.finding.baseline_runs for row in rows] == [0, 1, 2, 1, 0]


@pytest.mark.parametrize("seed", range(0, 60, 6))
def test_runs_with_the_same_date_and_value_are_still_different_runs(seed):
    values = [round(value, 2) for value in noisy(12, seed=seed) + noisy(10, 1.02, seed=seed + 1)]
    one_day, many_days = (
        judged("\n".join(["name,time,step_time_s", *(f"a,{run * step},{value}" for run, value in enumerate(values))]))
        for step in (0, 1)
    )
    assert [row[3] for row in one_day] == [row[3] for row in many_days]


@pytest.mark.parametrize(
    ("times", "layout"),
    [
        (["26-01-30", "26-01-31", "26-02-01"], {"dates": "year-first"}),
        (["Thu Jan 08 2026 09:30:00 GMT+0100", "8 Jan 2026 09:00 UTC", "2026-01-09"], {}),
        (["9:30 PM 12/01/2026", "09:30 13/01/2026", "09:30 01/02/2026"], {}),
        (["999", "1,000", "1,001"], {"decimal": "point"}),
        (["46030.25", "46030.5", "46031"], {}),
    ],
)
def test_times_are_put_in_order(times, layout):
    text = "\n".join(["name,time,step_time_s", *(f'a,"{times[place]}",1' for place in (2, 0, 1))])
    assert [row.finding.baseline_runs for row in judge_rows(text, "f", Columns(**layout), Gate())] == [2, 0, 1]


def test_a_row_is_judged_from_earlier_rows_of_its_own_name_alone():
    values = noisy(12) + noisy(8, 1.03) + noisy(8, 0.9)
    rows = [f"a,{run},{value}\nb,{run},{3 * value}" for run, value in enumerate(values)]
    whole = judged("\n".join(["name,time,step_time_s", *rows]))
    assert any(row[3] for row in whole)
    assert [row[3] for row in whole[::2]] == [row[3] for row in whole[1::2]]
    for count in range(len(rows)):
        assert judged("\n".join(["name,time,step_time_s", *rows[:count]])) == whole[: 2 * count]


def test_time_zones_decide_the_order():
    rows = ["a,2026-01-02T01:00:00+09:00,1", "a,1 Jan 2026 19:00 GMT+2,1", "a,1 Jan 2026 10:00 PST,1"]
    found = judge_rows("\n".join(["name,time,step_time_s", *rows[::-1]]), "f", Columns(), Gate())
    assert [row.finding.baseline_runs for row in found] == [2, 1, 0]


def test_rows_without_a_value_keep_their_place_and_never_regress():
    rows = judged(sheet() + "café,2026-02-01,\ncafé,2026-02-02,NaN\ncafé,2026-02-03,0\ncafé,2026-02-04,#DIV/0!")
    assert [row[2:] for row in rows[12:]] == [(None, False)] * 4


@pytest.mark.parametrize(
    ("rows", "layout", "values"),
    [
        ('a,1,"1,234"\na,2,"1,234.5"', {}, [1234, 1234.5]),
        ('a,1,1.234\na,2,"1.234,5"', {}, [1234, 1234.5]),
        ('a,1,"1,234"', {"decimal": "comma"}, [1.234]),
        ("a,1,987\na,2,1.012", {"decimal": "comma"}, [987, 1012]),
        ("a,1,100\na,2,101.234", {}, [100, 101.234]),
        ("a,1,250 ms\na,2,2.5E-1\na,3,.25", {}, [0.25] * 3),
    ],
)
def test_numbers(rows, layout, values):
    assert [row[2] for row in judged(f"name,time,step_time_s\n{rows}", **layout)] == values


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,01/02/2026,1\na,02/01/2026,1", "line 2: 01/02/2026 may start with the day or the month.*--dates"),
        ("a,13/02/2026,1\na,02/14/2026,1", "line 2: 13/02/2026 is not month-first"),
        ('a,1,"1,234"', "line 2: the comma in 1,234.*--decimal"),
        ("a,1,987\na,2,1.012", "line 3: the point in 1.012.*--decimal"),
        ("a,26-01-30,1\na,26-01-31,1\na,26-02-01,1", "line 2: 26-01-30 may start or end with the year.*--dates"),
        ("a,1.9,1\na,1.10,1\na,1.11,1", "line 3: 1.10 looks like a version"),
        ("a,1.8,1\na,1.9,1\na,1.11,1", "line 4: 1.11 looks like a version"),
        ("a,1.9.1,1", "line 2: '1.9.1' is not a date"),
        ('a,1,1.5\na,2,"1,6"', "line 3: '1,6' does not fit"),
        ("a,1,2,06", "line 2: there are 4 fields"),
        ("a,1,1\n\na,2,fast", "line 4: 'fast' is not a number"),
        ("a,2026-01-01,1\nTotal,,1", "line 3: there is no time"),
        ("a,March 3,1", "line 2: 'March 3' is not a date"),
        ('a,1,1\n"a,2,1\na,3,1', "line 3: a quote opens and never closes"),
        ("a,1,1\n,2,1", "line 3: name is empty"),
        ("a,01.02.2026,1\na,02.01.2026,1", "line 2: 01.02.2026 may start with the day or the month.*--dates"),
        ('a,999,1\na,"1,000",1', "line 3: the comma in 1,000.*--decimal"),
        ("a,2026-01-08T09-05-00,1", "line 2: the time in 2026-01-08T09-05-00 has no colons"),
        ("a,2026-01-08 09.30,1", "line 2: the time in 2026-01-08 09.30 has no colons"),
        ("a,2,1\na,2,1\na,1,1", "line 3: two runs have the time 2, and the newest runs come first"),
        ("a,1,null", "line 2: 'null' is not a number. Correct it, or leave the cell empty"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_refused_with_its_line(rows, message):
    with pytest.raises(BadInputError, match=message):
        judged(f"name,time,step_time_s\n{rows}\n")


def test_a_semicolon_does_not_settle_what_a_comma_marks():
    text = "name;time;step_time_s\na;1;1,234"
    with pytest.raises(BadInputError, match="--decimal"):
        judged(text)
    assert judged(text, decimal="comma")[0][2] == 1.234


def test_windows_1252_is_read_with_a_warning_unless_it_is_mixed_with_utf_8():
    warnings = []
    assert judged(decode_sheet(sheet().encode("cp1252"), "runs.csv", warnings.append)) == EXPECTED
    assert ["read as Windows-1252" in each for each in warnings] == [True]
    with pytest.raises(BadInputError, match="is not UTF-8"):
        decode_sheet(sheet().encode() + sheet().encode("cp1252"), "runs.csv", warnings.append)


def test_a_missing_or_doubled_column_is_named():
    with pytest.raises(BadInputError, match=r"no column step_time_s. Did you mean steptime\?.*--metric"):
        judged(sheet(header="name,time,steptime"))
    with pytest.raises(BadInputError, match="more than one column called time"):
        judged(sheet(header="name,time,step_time_s,Time"))
    with pytest.raises(BadInputError, match="--time-column is '', which names no column"):
        judged(sheet(), time="")


def test_a_header_that_ends_in_a_comma_does_not_swallow_the_decimals():
    with pytest.raises(BadInputError, match="line 2: there are 4 fields, and the header has 3"):
        judged(sheet(header="name,time,step_time_s,", comma=True))
    assert judged(sheet("café,{day},{value},7", "name,time,step_time_s,")) == EXPECTED


@pytest.mark.parametrize(("value", "words"), [("0.452", "MFU is 45.2%"), ("45.2", "MFU (%) is 45.2,")])
def test_a_share_may_be_a_fraction_or_a_percentage(value, words):
    (row,) = judge_rows(f"name,time,MFU (%)\na,1,{value}", "runs.csv", Columns(metric="mfu"), Gate())
    assert row.reason.startswith(words)


CELLS = st.text('0123456789.,;-+/:eTZ" \n\0%a', max_size=12) | st.sampled_from(["2026-01-01", "1.5", "1e999", "3/4/26"])


@given(st.lists(st.tuples(CELLS, CELLS), max_size=5))
def test_any_file_is_judged_or_refused(rows):
    text = "\n".join(["name,time,step_time_s", *(f"a,{time},{value}" for time, value in rows)])
    try:
        found, refusal = judged(text), "runs.csv"
    except BadInputError as error:
        found, refusal = [], str(error)
    assert refusal.startswith("runs.csv")
    assert not any(row[3] for row in found)


def test_the_command_takes_other_columns_and_directions():
    rows = [f"{build},{value}" for build, value in enumerate([*noisy(10, 500), 400])]
    Path("mes résultats.csv").write_text("\n".join(["Résultats", "build,Images/s", *rows]), encoding="cp1252")
    flags = ["--name-column", "", "--time-column", "build", "--metric", "images/s", "--better", "higher"]
    found = meshmark_json("analyze", "mes résultats.csv", *flags)
    assert [(row["time"], row["regressed"]) for row in found] == [(str(build), build == 10) for build in range(11)]
    assert "1 of 11 runs regressed" in meshmark("analyze", "mes résultats.csv", *flags).stdout
    assert "Cannot read" in meshmark_json("analyze", "absent.csv", exit_code=2)["error"]
