import io
import tracemalloc
import zipfile

import pytest

from retina_core.exceptions import PayloadTooLargeError
from retina_core.metadata import workbook_limits
from retina_core.metadata.file_list import read_file_list
from tests.support.workbooks import encode_workbook


def insert_xml(part_name, end_tag, xml):
    """Return a valid file list with `xml` inserted before `end_tag` in one part of the workbook."""
    source, buffer = zipfile.ZipFile(io.BytesIO(encode_workbook([["file", "id"], ["a", 7]]))), io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name in source.namelist():
            content = source.read(name)
            archive.writestr(name, content.replace(end_tag, xml + end_tag) if part_name in name else content)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("part_name", "end_tag", "row_count", "element", "element_count"),
    [
        ("sheet2", b"</sheetData>", 1, b"<c/>", 12_000_000),
        ("sheet2", b"</sheetData>", 12_000, b"<c/>", 1000),
        ("sheet2", b"</sheetData>", 1, b"<c/>", 3_000_000),
        ("sheet2", b"</sheetData>", 3000, b"<c/>", 1000),
        ("sheet2", b"</sheetData>", 2000, b'<c r="XFD1"/>', 1),
        ("styles", b"</cellXfs>", 1, b"<xf/>", 1_000_000),
    ],
)
def test_read_file_list_rejects_oversized_workbook_in_bounded_memory(
    part_name, end_tag, row_count, element, element_count
):
    content = insert_xml(part_name, end_tag, (b"<row>" + element * element_count + b"</row>") * row_count)
    tracemalloc.start()
    try:
        with pytest.raises(PayloadTooLargeError, match="into a new workbook"):
            read_file_list(content)
        assert tracemalloc.get_traced_memory()[1] < 30_000_000
    finally:
        tracemalloc.stop()


def test_read_file_list_rejects_row_number_beyond_any_spreadsheet():
    with pytest.raises(PayloadTooLargeError, match="spans more than"):
        read_file_list(insert_xml("sheet2", b"</sheetData>", b'<row r="999999999999"/>'))


def test_prepare_workbook_counts_only_one_row_as_retained(monkeypatch):
    monkeypatch.setattr(workbook_limits, "MAX_RETAINED_ELEMENTS", 1000)
    rows = [[f"{index}.jpg", f"P{index}"] for index in range(1000)]
    assert len(list(read_file_list(encode_workbook([["file", "id"], *rows])))) == 1000


def test_prepare_workbook_removes_formatted_empty_cells():
    empty_rows = "".join(
        f'<row r="{number}" s="0"><c r="A{number}" s="0"/><c r="B{number}" s="0" /></row>'
        for number in range(3, 110_000)
    )
    last_row = '<row r="110000"><c r="A110000"><v>5</v></c><c r="B110000"><v>8</v></c><c r="C110000"/></row>'
    content = insert_xml("sheet2", b"</sheetData>", (empty_rows + last_row).encode())
    archive = zipfile.ZipFile(io.BytesIO(workbook_limits.prepare_workbook(content)))
    assert archive.read("xl/worksheets/sheet2.xml").count(b"<row ") < 20
    entries = list(read_file_list(content))
    assert [(entry.name, entry.metadata.patient_id) for entry in entries] == [("a", "7"), ("5", "8")]
    assert entries[1].source_location.startswith("Row 110000 ")


def test_prepare_workbook_keeps_empty_cell_that_positions_next_cell(monkeypatch):
    monkeypatch.setattr(workbook_limits, "MAX_RETAINED_ELEMENTS", 1000)
    rows = "".join(f'<row r="{number}"><c r="A{number}"/><c><v>8</v></c></row>' for number in range(3, 1000))
    entries = read_file_list(insert_xml("sheet2", b"</sheetData>", rows.encode()))
    assert [entry.name for entry in entries] == ["a"]
