"""Job histories and lists of nodes, as programs and spreadsheets save them."""

import pytest

from adapters.files.tables import job_history
from adapters.files.tables.job_history import read_job_history
from adapters.files.tables.node_list import NodeRow, read_node_list
from core.errors import BadInput
from core.planning.replay.jobs import HistoryJob

GIB = 1024**3
HEADINGS = "name,submit,duration,gpus\n"
CLEAN = HEADINGS + "a,0,5400,0.5\nb,12000000,60,1\n"
JOBS = [HistoryJob("a", 0, 5_400_000, 500), HistoryJob("b", 12_000_000_000, 60_000, 1000)]
TRACE = (
    "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,qos,creation_time,deletion_time,scheduled_time\n"
)


@pytest.fixture
def saved(tmp_path):
    def save(content):
        (path := tmp_path / "file.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",,\n,,,,,\n"),
        "Jobs of March, by team\n\n" + CLEAN,
        CLEAN.replace("\nb", f"\n{HEADINGS}b"),
        CLEAN.replace("\nb", f"\n\ufeff{HEADINGS}b"),
        CLEAN.replace("5400", "\uff15\uff14\uff10\uff10"),
        CLEAN + "Total,,5460,1.5\n",
        "sep=;\nname;submit;duration;gpus\na;0;5.400;0,5\nb;12.000.000;60;1,0\n",
        "name;submit;duration;gpus\na;0;5\u202f400;0,50\nb;1,2E+07;60;1\n",
        ' Job Name , Submit Time, "Duration (s)",GPUs\na , 0,"5,400",.5\nb,"12,000,000", 60 ,1.0\n',
        HEADINGS + "a,0,1:30:00,0.5\nb,1.2E+07,0-00:01:00,1\n",
        HEADINGS + "a,0,1h30m,0.5\nb,12000000,0 days 00:01:00,1\n",
        "name,start,duration_minutes,gpus\na,0,90,0.5\nb,12000000,1,1\n",
        "gpus,end,submit,name\n0.5,5400,0,a\n1,12000060,12000000,b\n",
        "name,submit,start,end,gpus\na,0,100,5500,0.5\nb,12000000,12000040,12000100,1\n",
        TRACE + "a,0,0,1,500,nan,LS,0,5400,7\nb,0,0,1,1000,,BE,12000000,12000060,\n",
    ],
)
def test_every_way_of_saving_gives_the_same_jobs(saved, content):
    assert read_job_history(saved(content)).jobs == JOBS


@pytest.mark.parametrize(
    "dates",
    [
        ("2025-02-01 13:00:00", "2025-02-13"),
        ("2025-02-01T14:00:00+01:00", "2025-02-13T00:00:00.000Z"),
        ("01.02.2025 13:00", "13.02.2025 00:00"),
        ("2/1/2025 1:00 PM", "2/13/2025 12:00 AM"),
        ("1-Feb-2025 13:00", "Feb 13, 2025"),
    ],
)
def test_dates_stand_for_seconds(saved, dates):
    history = read_job_history(saved("submit;end;gpus\n{};{};1".format(*dates)))
    assert history.jobs == [HistoryJob("line 2", 1738414800_000, 275 * 3600_000, 1000)]
    assert history.has_dates


@pytest.mark.parametrize(
    ("text", "milligpus"), [("0.3333", 333), ("0.1667", 166), ("0.29999999", 300), ("0.0001", 1), ("0", 0)]
)
def test_a_fraction_is_rounded_down_to_thousandths(saved, text, milligpus):
    assert read_job_history(saved(f"{HEADINGS}a,0,1,{text}")).jobs[0].milligpus == milligpus


@pytest.mark.parametrize(
    "content",
    [
        "submit,duration,gpus,cpu,memory,models\n0,1,2,1500m,16Gi,T4 | A10",
        'submit;duration;gpus;CPUs;Memory (GiB);model\n0;1;2;1,5;16;"T4, A10"',
        "submit,duration,gpus,cpu,memory,models\n0,1,2,1.5,16384 MiB,T4|A10",
        TRACE.replace(",", ";") + "x;1.500;16.384;2;1.000;T4|A10;LS;0;1;0",
    ],
)
def test_cpu_memory_and_models(saved, content):
    (job,) = read_job_history(saved(content)).jobs
    assert (job.milligpus, job.millicores, job.memory_bytes, job.models) == (
        2000,
        1500,
        16 * GIB,
        ("T4", "A10"),
    )


@pytest.mark.parametrize("end", ["", ",end"])
def test_a_job_with_no_start_is_played_only_if_it_has_a_duration(saved, end):
    rows = "a,0,5,0:01:00,1,\nb,0,None,00:00:00,1,\nc,0,None,,1,\nd,0,,30,1,"
    history = read_job_history(saved(f"name,submit,start,elapsed,gpus{end}\n{rows}"))
    assert [(job.name, job.duration_ms) for job in history.jobs] == [("a", 60_000), ("d", 30_000)]
    assert history.notes[0].endswith("never started: 3, 4")


def test_what_is_skipped_or_assumed_is_noted(saved):
    rows = "a,0,5,,1,x\nb,0,None,90,1,x\nc,0,10,60,1,x\nc,0,10,60,1,x\nSum,,,,4,"
    history = read_job_history(saved(f"name,submit,start,end,gpus,team\n{rows}"))
    assert [(job.name, job.duration_ms) for job in history.jobs] == [
        ("a", 55_000),
        ("c", 50_000),
        ("c", 50_000),
    ]
    assert [note.partition(": ")[2] for note in history.notes] == [
        "These columns were ignored: 'team'",
        "Line 6 was skipped as a row of totals",
        "These lines were skipped, as jobs that never started: 3",
        "These lines have no end, so those jobs last until the latest time in the file: 2",
        "These lines are repeated, and each was played: 4, 5",
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (HEADINGS, "has headings, but no job"),
        ("a,0,1,1\n", "has no row of known headings"),
        (b"PK\x03\x04\xff", "is a workbook or an archive, not a CSV file. Save the sheet as CSV UTF-8"),
        ((HEADINGS + "é,0,1,1").encode("cp1252"), "line 2: the text is not UTF-8"),
        ("name,submit,gpus\na,0,1", "line 1: no column is named duration or end"),
        ("submit,duration,gpu,gpus\n0,1,1,1", "the columns 'gpu' and 'gpus' mean the same"),
        (HEADINGS + "a,0,1,0,5", "line 2: the row has more values than the 4 headings"),
        (HEADINGS + "a,0,1", "line 2: the row 'a,0,1' ends before gpus"),
        ('gpus,submit,duration,name\n1,0,1,"a\n1,0,1,b\n', "line 2: the row cannot be read"),
        (CLEAN + ",0,5460,1.5", "line 4: name is empty"),
        (HEADINGS + "\na,0,-5,1", "line 3: duration '-5' is negative"),
        (HEADINGS + "a,0,,1", "line 2: duration is empty"),
        (HEADINGS + "a,0,1,nan", "gpus 'nan' is not a number"),
        (HEADINGS + "a,inf,1,1", "submit 'inf' is not a number"),
        (HEADINGS + "a,0,1,1e99", "gpus '1e99' is too large"),
        (HEADINGS + f"a,0,1,{'9' * 5000}", "...' is not a number"),
        (HEADINGS + "a,1738414800000,1,1", "For milliseconds, end the heading with _ms"),
        (HEADINGS + "a,0,1:30,1", "could be hours and minutes, or minutes and seconds"),
        (HEADINGS + "a,01/02/2025,1,1", "submit '01/02/2025' could have the day or the month first"),
        (HEADINGS + "a,13/02/2025,1,1\nb,02/14/2025,1,1", "could have the day or the month first"),
        (HEADINGS + "a,13/02/25,1,1", "has no year of four digits"),
        (HEADINGS + "a,2025-02-30,1,1", "is not a date"),
        (HEADINGS + "a,2025-02-01,1,1\nb,5,1,1", "line 3: submit '5' follows times that are dates"),
        (HEADINGS + "a,45689.5417,1,1", "could be seconds, or a spreadsheet's number for a date"),
        ("submit;duration;gpus\n0;1,500;1", "line 2: duration '1,500' could be 1.5 or 1500"),
        ("submit,end,gpus\n9,5,1", "end '5' is before the job began, at 9"),
        ("submit,duration,gpus,memory\n0,1,1,16", "memory '16' has no unit"),
        (TRACE + "a,0,0,2,500,,LS,0,1,0", "gpu_milli '500' does not go with a count of 2 GPUs"),
    ],
)
def test_a_history_that_cannot_be_read_is_refused_with_the_cause(saved, content, message):
    with pytest.raises(BadInput) as refused:
        read_job_history(saved(content))
    assert message in str(refused.value)


@pytest.mark.parametrize(
    ("submit", "submit_ms", "note"),
    [
        ("01.02.2025 13:00", 1738414800_000, "Dates with dots were read as day.month.year"),
        ('"1,500"', 1500_000, "Commas in numbers were read as thousands separators"),
        ("1.7E+09", 1700000000_000, "a spreadsheet may have dropped their digits"),
        ("45689", 45689_000, "could be a spreadsheet's numbers for dates"),
    ],
)
def test_the_usual_reading_of_a_doubtful_time_is_noted(saved, submit, submit_ms, note):
    history = read_job_history(saved(f"{HEADINGS},{submit},1,1"))
    assert history.jobs == [HistoryJob("line 2", submit_ms, 1000, 1000)]
    assert [it.endswith(note) for it in history.notes] == [True]


def test_too_many_lines_are_refused(saved):
    with pytest.raises(BadInput, match="has more than 2,000,000 lines"):
        read_job_history(saved(CLEAN + "\n" * 2_000_000))


def test_too_many_jobs_are_refused_before_any_is_read(saved):
    with pytest.raises(BadInput, match="has more than 250,000 jobs"):
        read_job_history(saved(HEADINGS + "a,x,x,x\n" * (job_history.MAX_JOBS + 1)))


def test_nodes_in_both_formats(saved):
    plain = "Name;Model;GPUs;Count;CPU;Memory\nbig;H100;8;2;96;1Ti\nplain;;0;;;\nTotal;;8;3"
    assert read_node_list(saved(plain), 10, 8)[0] == [
        NodeRow(["big-1", "big-2"], "H100", 8, 96_000, 1024 * GIB),
        NodeRow(["plain"], "", 0, None, None),
    ]
    trace = "sn,cpu_milli,memory_mib,gpu,model\nx,4000,1024,2.0,G9"
    assert read_node_list(saved(trace), 10, 8) == ([NodeRow(["x"], "G9", 2, 4000, GIB)], [])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,t4,1,2\na-2,t4,1,1", "line 3: name 'a-2' names a node of line 2 too"),
        ("a,t4,1,6\nb,t4,1,5", "has more than 10 nodes"),
        ("a,t4,1,1e12", "count '1e12' is too large"),
        ("a,t4,9,1", "gpus '9' is too large"),
        ("a,t4,0.5,1", "gpus '0.5' is not a whole number"),
        ("a,,1,1", "line 2: model is empty"),
    ],
)
def test_a_list_of_nodes_that_cannot_be_read_is_refused_with_the_cause(saved, rows, message):
    with pytest.raises(BadInput) as refused:
        read_node_list(saved(f"name,model,gpus,count\n{rows}"), 10, 8)
    assert message in str(refused.value)
