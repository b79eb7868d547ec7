import contextlib
import csv
import io
import unicodedata
from datetime import date, datetime, timezone

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge.enrolment import EnrolmentError, Outcome, read_roster
from edge.enrolment.report import CsvReport
from edge.enrolment.staff_list.cells import CellError, read_moment

UTC = timezone.utc
CLEAN = "id,name,photo,groups,valid_until\n007,José Ñúñez,a.jpg,lab|roof,2030-12-31\n"


@pytest.fixture
def read(tmp_path):
    def run(text, saved_as="utf-8", **options):
        (tmp_path / "staff.csv").write_bytes(text.encode(saved_as))
        return read_roster(tmp_path / "staff.csv", zone=UTC, **options).applicants

    return run


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN + ",Total:,1,,\n",
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Staff list,,,,\nName\n,,,,\n" + CLEAN + ",,,,\n\n",
        CLEAN.replace(",", " , ").replace("\n", ",,\n"),
        CLEAN.replace("007", '"=""007"""').replace("2030-12-31", "31/12/2030 00:00"),
        "Employee No.;First Name;Surname;Photo 1;Access groups;Valid To (optional);Desk\n"
        "'007;José;Ñúñez;a.jpg;lab, roof;31-Dec-30;4\n",
    ],
)
def test_every_way_of_saving_gives_the_same_person(read, tmp_path, text):
    [person] = read(text)
    assert (person.external_id, person.name, person.refusal) == ("007", "José Ñúñez", None)
    assert person.details == {"groups": ("lab", "roof"), "valid_until": datetime(2031, 1, 1, tzinfo=UTC)}
    assert [photo.content for photo in person.photos] == [tmp_path / "a.jpg"]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_named_not_guessed(read, encoding):
    with pytest.raises(EnrolmentError, match="--encoding"):
        read(CLEAN, encoding)
    assert read(CLEAN, encoding, encoding=encoding)[0].name == "José Ñúñez"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header"),
        ("007,Ann,a.jpg\n", "no header"),
        ("name,photo\n", "nobody under it"),
        ("name,card,badge\nAnn,1,2\n", "both mean card"),
        ('name,photo\nAnn,a.jpg\n"Bob,b.jpg\nCy,c.jpg\n', "line 3"),
    ],
)
def test_a_file_that_cannot_be_read_stops_the_import(read, text, message):
    with pytest.raises(EnrolmentError, match=message):
        read(text)


def test_a_bad_row_is_refused_by_its_line_and_the_rest_go_on(read):
    rows = ["A,,01/02/2030,", "B,1.2E+11,,", "Smith, C,,,yes", "D,,,no", "E,,47848,", "F,12.0,9999-12-31,yes"]
    *bad, good = read("\n".join(["name,card,expires,consent", *rows]))
    for line, (person, cause) in enumerate(
        zip(bad, ["--date-order", "rounded", "more cells", "says no", "not a date"], strict=True), 2
    ):
        assert person.source == f"line {line}"
        assert cause in person.refusal.detail
    assert (good.refusal, good.details["card"], good.details["valid_until"]) == (None, "12", None)
    assert good.details["consent"].withdrawn_at is None


def test_rows_of_one_person_join_and_namesakes_do_not(read):
    text = "id,name,photo,card\n1,John Smith,a,5\n2,John Smith,b,6\n1,John Smith,c,\n1,Ann,d,5\n"
    first, second, clash = read(text)
    assert (first.refusal, second.refusal) == (clash.refusal, None)
    assert [len(first.photos), len(second.photos)] == [2, 1]
    assert "line 2 and line 5 have the same id" in clash.refusal.detail


def test_an_unusual_heading_can_be_named(read):
    assert "valid_until" in read("name,Last day\nAnn,2030-01-01\n", columns={"last day": "valid_until"})[0].details
    with pytest.raises(EnrolmentError, match="no column"):
        read(CLEAN, columns={"Last day": "valid_until"})


def test_photos_are_found_as_they_were_typed_on_windows(read, tmp_path):
    (tmp_path / "pics").mkdir()
    files = [tmp_path / "pics" / name for name in (unicodedata.normalize("NFD", "José.JPG"), "Smith, J.png", "007.jpg")]
    for file in files:
        file.touch()
    [person] = read('name,photos\nJ,"Pics\\josé.jpg; pics/Smith, J.png"\n')
    assert [photo.content for photo in person.photos] == files[:2]
    by_id, by_name = read("id,name\n007,Bond\n8,José\n", photos=tmp_path / "pics")
    assert [by_id.photos[0].content, by_name.photos[0].content] == [files[2], files[0]]


@pytest.mark.parametrize(
    ("text", "order", "expected"),
    [
        ("01/02/2030", "dmy", (2030, 2, 1)),
        ("1/2/30", "mdy", (2030, 1, 2)),
        ("2030/2/1", "mdy", (2030, 2, 1)),
        ("March 4, 2030", None, (2030, 3, 4)),
        ("12/31/2030 12:30 AM", None, (2030, 12, 31, 0, 30)),
        ("2030-12-31T18:00:00+0100", None, (2030, 12, 31, 17)),
    ],
)
def test_dates(text, order, expected):
    assert read_moment(text, order, UTC) == datetime(*expected, tzinfo=UTC)


@given(st.dates(date(1990, 1, 1), date(2090, 1, 1)), st.sampled_from(["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%y"]))
def test_a_date_is_read_rightly_or_refused(day, form):
    try:
        assert read_moment(day.strftime(form), None, UTC).date() == day
    except CellError as error:
        assert "--date-order" in str(error)


@given(st.text("=+-@;,\"' \t\r\nA1", max_size=8))
def test_no_cell_of_a_report_is_a_formula(name):
    file = io.StringIO(newline="")
    CsvReport(file).write(Outcome("line 2", name, name, None, "refused", "invalid", name))
    for delimiter in ",;":
        rows = list(csv.reader(io.StringIO(file.getvalue(), newline=""), delimiter=delimiter))
        assert len(rows) == 2
        assert not any(cell.lstrip().startswith(tuple("=+-@")) for cell in rows[1])


@pytest.mark.parametrize(
    ("facility", "number", "card"),
    [
        ("123", "45678", "123/45678"),
        ("123", "0", None),
        ("", "0", None),
        ("0", "0/0", None),
        ("", "8106606", "8106606"),
        ("123", '"45,678"', "123/45678"),
        ("123", "45.678", "123/45678"),
        ("", '"8,106,606"', "8106606"),
        ("45", '"045,12345"', "45/12345"),
    ],
)
def test_a_card_in_two_columns(read, facility, number, card):
    assert read(f"name,Facility Code,Card Number\nAnn,{facility},{number}\n")[0].details["card"] == card


@pytest.mark.parametrize(
    ("row", "why"), [(',"45,678",', "45678 or 45/678"), ("123,45/678,", "another facility"), (",5,#N/A", "formula")]
)
def test_a_cell_that_a_spreadsheet_has_mangled_is_refused(read, row, why):
    assert why in read(f"name,Facility Code,Card Number,Groups\nAnn,{row}\n")[0].refusal.detail


def test_the_strictest_of_several_dates_counts_and_a_time_may_have_its_own_column(read):
    [person] = read("name,Expiry date,Expiry time,Contract end\nAnn,2030-01-05,6:00 PM,2031-01-01\n")
    assert person.details["valid_until"] == datetime(2030, 1, 5, 18, tzinfo=UTC)


def test_one_plain_date_shows_the_order_of_the_rest(read):
    assert read("name,start\nAnn,01/02/2030\nBo,31/01/2030\n")[0].details["valid_from"].month == 2


@pytest.mark.parametrize(
    ("heading", "cell", "stops"),
    [
        *[(heading, "A4", False) for heading in ("Department", "Gender", "Extension", "Job title", "Email")],
        ("Date of birth", "1980-01-31", False),
        ("Termination date 2", "", False),
        ("Badge status", "2", True),
        ("AccessEnd", "47848", True),
        ("Austritt", "31.01.2020", True),
        ("Field 7", "01/02/2020", True),
        ("Category", "Retired", True),
        ("On site", "No", True),
    ],
)
def test_which_unknown_columns_stop_an_import(read, heading, cell, stops):
    with pytest.raises(EnrolmentError, match=heading) if stops else contextlib.nullcontext():
        assert read(f"name,{heading}\nAnn,{cell}\n")[0].name == "Ann"


def test_a_workbook_is_read_as_it_is_shown(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    book.create_sheet("Old").append(["name"])
    book["Old"].sheet_state = "hidden"
    sheet = book.create_sheet("Staff")
    sheet.append([None, "id", "name", "card", "active", "valid_until"])
    sheet.append([None, 7, " José ", 8106606.0, True, datetime(2030, 12, 31)])
    sheet["B2"].number_format = "000"
    book.save(tmp_path / "staff.xlsx")
    [person] = read_roster(tmp_path / "staff.xlsx", zone=UTC).applicants
    assert (person.external_id, person.name, person.row.inactive) == ("007", "José", None)
    assert person.details == {"card": "8106606", "valid_until": datetime(2031, 1, 1, tzinfo=UTC)}

    book["Old"].sheet_state = "visible"
    book.save(tmp_path / "two.xlsx")
    (tmp_path / "cut.xlsx").write_bytes((tmp_path / "staff.xlsx").read_bytes()[:900])
    for name, message in [("two.xlsx", "'Old' and 'Staff'"), ("cut.xlsx", "damaged")]:
        with pytest.raises(EnrolmentError, match=message):
            read_roster(tmp_path / name)
