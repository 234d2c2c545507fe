"""Rendering of one final report, and its transfer to a PACS with C-STORE."""

import io

from pydicom import Dataset, uid
from pynetdicom import AE
from pynetdicom.status import code_to_category

from retina_api.delivery import encapsulated_pdf
from retina_api.delivery.errors import DeliveryError, SupersededReportError
from retina_api.visit_documents import load_visit_document, render_visit_pdf
from retina_core.io.formats.dicom import read_dataset
from retina_screening.context import AppContext
from retina_screening.db.models import ApiKey, Delivery, PacsDestination
from retina_screening.services.events import compute_report_digest
from retina_screening.services.orders import list_shared_study_uids
from retina_screening.services.visits import VisitNotFoundError

TRANSFER_SYNTAXES = [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian]


def send_report(context: AppContext, pacs: PacsDestination, delivery: Delivery) -> None:
    """Send the report that the event of `delivery` announced, or raise `SupersededReportError`."""
    event = delivery.event
    reader = ApiKey(clinic_id=pacs.clinic_id, clinic=pacs.clinic, role="read")  # transient
    try:
        document = load_visit_document(context, reader, event.visit_id)
    except VisitNotFoundError:
        raise SupersededReportError from None
    visit, images = document.detail.visit, document.detail.images
    if compute_report_digest(visit, images) != event.report_digest:
        raise SupersededReportError
    report = encapsulated_pdf.ReportInstance(
        instance_id=delivery.id,
        pdf=render_visit_pdf(context, document, pacs.paper),
        issued_at=pacs.clinic.to_local_time(event.created_at),
        is_amended=event.report_status == "amended",
    )
    shared_uids = list_shared_study_uids(context.database, visit, images)
    source_images = [image for image in images if image.order.study_uid not in shared_uids]
    source_image, header = encapsulated_pdf.select_source_image(source_images), None
    if source_image and encapsulated_pdf.is_in_header_study(source_image):
        original = context.files.get_original(source_image).read_bytes()
        header = read_dataset(io.BytesIO(original), include_pixels=False)
    dataset = encapsulated_pdf.build_dataset(report, visit, source_image, header)
    store_dataset(pacs, dataset, context.settings.delivery_timeout_seconds)


def store_dataset(pacs: PacsDestination, dataset: Dataset, timeout_seconds: float) -> None:
    """Store `dataset` in one association, or raise `DeliveryError`. The timeout applies to each step."""
    entity = AE(pacs.calling_ae_title)
    entity.connection_timeout = entity.acse_timeout = timeout_seconds
    entity.dimse_timeout = entity.network_timeout = timeout_seconds
    entity.add_requested_context(uid.EncapsulatedPDFStorage, TRANSFER_SYNTAXES)
    try:
        association = entity.associate(pacs.host, pacs.port, ae_title=pacs.called_ae_title)
    except OSError:
        raise DeliveryError("The host name of the PACS cannot be resolved.") from None
    if association.is_rejected:
        raise DeliveryError("The PACS rejected the association. Check both AE titles.")
    if association.rejected_contexts:
        raise DeliveryError("The PACS does not accept Encapsulated PDF Storage.")
    if not association.is_established:
        raise DeliveryError("The PACS cannot be reached, or did not answer the association request.")
    try:
        status = association.send_c_store(dataset).get("Status")
    finally:
        association.release()
    if status is None:
        raise DeliveryError("The association ended without a response to the C-STORE request.")
    if code_to_category(status) not in ("Success", "Warning"):
        raise DeliveryError(f"The PACS refused the report with status 0x{status:04X}.")
