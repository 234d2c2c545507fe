import io

import numpy as np
import pytest
from pydicom import uid

from retina_core.io.header import read_header
from retina_core.io.pixels import read_pixels
from retina_core.io.redaction import redact_header
from tests.support.sample_files import build_dataset, encode_vol

IMAGE = np.random.default_rng(0).integers(0, 256, (400, 400, 3), dtype=np.uint8)


def encode_identified_dicom(transfer_syntax):
    tags = {"PatientID": "ID-17", "PatientName": "Doe^Jane", "PatientBirthDate": "19600229"}
    dataset, buffer = build_dataset(IMAGE, ImageComments="Left eye of Ms DOE", **tags), io.BytesIO()
    dataset.private_block(0x0009, "Vendor", create=True).add_new(1, "OB", b"ID-17 ")
    if transfer_syntax.is_compressed:
        dataset.compress(transfer_syntax)
    dataset.file_meta.TransferSyntaxUID = transfer_syntax
    dataset.save_as(buffer, enforce_file_format=True)
    return buffer.getvalue()


@pytest.mark.parametrize(
    "transfer_syntax",
    [uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian, uid.RLELossless, None],
    ids=["implicit", "deflated", "rle", "vol"],
)
def test_redact_header_removes_patient_and_keeps_pixels(transfer_syntax):
    content = (
        encode_identified_dicom(transfer_syntax)
        if transfer_syntax
        else encode_vol(IMAGE[..., 0], patient_id=b"ID-17", birth_days=20_000.0)
    )
    assert read_header(content).patient_id == "ID-17" and read_header(content).birth_date
    redacted = redact_header(content, ["ID-17", "Doe", "Jane"])
    header = read_header(redacted)
    assert (header.patient_id, header.patient_name, header.birth_date) == (None, None, None)
    assert b"ID-17" not in redacted and b"DOE" not in redacted
    np.testing.assert_array_equal(read_pixels(redacted), read_pixels(content))
