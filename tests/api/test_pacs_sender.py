"""The attributes of an Encapsulated PDF, the responses of a PACS, and the validation of its address."""

import io
from datetime import date, datetime
from uuid import uuid4

import pydicom
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pynetdicom import AE, evt

from retina_api.delivery.encapsulated_pdf import ReportInstance, build_dataset, select_source_image
from retina_api.delivery.errors import DeliveryError
from retina_api.delivery.pacs_sender import store_dataset
from retina_cli.main import main
from retina_screening.db.models import Image, PacsDestination, Patient, Visit

REPORT = ReportInstance(uuid4(), b"%PDF-", datetime.fromisoformat("2024-03-05T10:15"), is_amended=False)
PRINTABLE_TEXT = st.text(st.characters(categories=["L", "N", "P", "S"]) | st.sampled_from(" ,^=\\"))


def build_instance(image=None, identifier="P1", **patient_fields):
    patient = Patient(id=uuid4(), identifier=identifier, **patient_fields)
    visit = Visit(id="1", patient=patient, start_date=date(2024, 3, 5), version=1)
    return build_dataset(REPORT, visit, image, None)


@settings(max_examples=40)
@given(name=PRINTABLE_TEXT, repeat_count=st.sampled_from([1, 20]), order_id=PRINTABLE_TEXT)
def test_instance_encodes_any_name_and_never_alters_order_id(name, repeat_count, order_id):
    file = io.BytesIO()
    instance = build_instance(Image(order_id=order_id.strip()), name=name * repeat_count)
    instance.save_as(file, enforce_file_format=True)  # an invalid value is a warning, and so an error
    instance = pydicom.dcmread(io.BytesIO(file.getvalue()))
    assert instance.AccessionNumber in (order_id.strip(), "") and instance["PatientName"].VM <= 1
    assert instance.EncapsulatedDocument[: instance.EncapsulatedDocumentLength] == REPORT.pdf


def test_patient_id_with_backslash_is_refused():
    with pytest.raises(DeliveryError, match="backslash"):
        build_instance(identifier="12\\34")


def test_source_image_is_last_with_study_uid():
    images = [Image(study_uid="1.1"), Image(study_uid="1.2"), Image(order_id="A"), Image()]
    assert [select_source_image(images[start:]) for start in (0, 2, 3)] == [images[1], images[2], None]


@pytest.mark.parametrize(
    ("sop_class", "status", "expected_message"),
    [
        (pydicom.uid.EncapsulatedPDFStorage, 0xB000, None),
        (pydicom.uid.EncapsulatedPDFStorage, 0xA700, "status 0xA700"),
        (pydicom.uid.EncapsulatedPDFStorage, None, "without a response"),
        (pydicom.uid.CTImageStorage, 0x0000, "does not accept Encapsulated PDF"),
    ],
)
def test_store_fails_unless_pacs_confirms(sop_class, status, expected_message):
    stored_uids = []

    def handle_store(event):
        stored_uids.append(event.request.AffectedSOPInstanceUID)
        if status is None:
            event.assoc.abort()
        return status

    entity, instance = AE(), build_instance()
    entity.add_supported_context(sop_class)
    server = entity.start_server(
        ("127.0.0.1", 0), block=False, evt_handlers=[(evt.EVT_C_STORE, handle_store)]
    )
    pacs = PacsDestination(
        host="127.0.0.1", port=server.server_address[1], called_ae_title="PACS", calling_ae_title="RETINA"
    )
    try:
        if expected_message:
            with pytest.raises(DeliveryError, match=expected_message):
                store_dataset(pacs, instance, timeout_seconds=30)
        else:
            store_dataset(pacs, instance, timeout_seconds=30)
            assert stored_uids == [instance.SOPInstanceUID]
    finally:
        entity.shutdown()


@pytest.mark.parametrize(
    "option",
    ["--host=pacs:104", "--port=70000", "--called-ae-title=A\\B", "--automatic-delay-seconds=-1"],
)
def test_pacs_command_names_invalid_option(option, capsys):
    assert main(["pacs", "set", "--clinic=A", "--host=localhost", "--called-ae-title=PACS", option]) == 2
    assert capsys.readouterr().err.startswith(f"retina: {option.partition('=')[0]} ")
