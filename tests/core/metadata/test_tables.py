import pytest

from retina_core.metadata.spreadsheets import SheetRow
from retina_core.metadata.tables import MAX_HEADER_SEARCH_ROWS, read_tables


def read_mrn_tables(text):
    return list(read_tables(text.encode(), lambda cells: "MRN" in cells))


@pytest.mark.parametrize("delimiter", ",;\t|")
def test_read_tables_skips_title_and_empty_rows(delimiter):
    (table,) = read_mrn_tables("Patient\n\nMRN,sex\n007,F\n,\n008,M\n".replace(",", delimiter))
    assert table.header_row == SheetRow(3, ["MRN", "sex"])
    assert table.rows == [SheetRow(4, ["007", "F"]), SheetRow(6, ["008", "M"])]


def test_read_tables_limits_header_search():
    text = "\n" * (MAX_HEADER_SEARCH_ROWS - 1) + "MRN,sex\n"
    assert read_mrn_tables(text)[0].header_row.line_number == MAX_HEADER_SEARCH_ROWS
    assert read_mrn_tables("\n" + text) == []


def test_read_tables_ignores_quote_that_is_unbalanced_only_with_another_delimiter():
    (table,) = read_mrn_tables('MRN;notes\n007;"dilated,"')
    assert table.rows == [SheetRow(2, ["007", "dilated,"])]
