import io

from hypothesis import given, settings
from hypothesis import strategies as st

from retina_core.exceptions import InputError
from retina_screening.services.archives import list_uploaded_files
from tests.support.api_calls import make_zip


def test_list_uploaded_files_decodes_unflagged_utf8_names():
    unflagged_zip = make_zip({"ZoXX/a.jpg": b""}).replace(b"XX", "ë".encode())
    assert [file.name for file in list_uploaded_files([("a.zip", io.BytesIO(unflagged_zip))])] == [
        "Zoë/a.jpg"
    ]


SMALL_ZIP = make_zip({"a.jpg": b"first" * 20, "b/c.jpg": b"second"})


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(st.dictionaries(st.integers(4, len(SMALL_ZIP) - 1), st.integers(0, 255), min_size=1, max_size=4))
def test_list_uploaded_files_returns_content_or_input_error_for_corrupt_zip(replacements):
    corrupted = bytes(replacements.get(index, byte) for index, byte in enumerate(SMALL_ZIP))
    files = list_uploaded_files([("a.zip", io.BytesIO(corrupted))])
    assert files
    for file in files:
        try:
            assert file.open().read() in (b"first" * 20, b"second", b"")
        except InputError as error:
            assert "zip" in str(error) or "larger than the limit" in str(error)
