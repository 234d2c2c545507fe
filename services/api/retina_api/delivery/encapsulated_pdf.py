"""A visit's PDF report as a DICOM Encapsulated PDF instance (PS3.3 section A.45.1)."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from importlib.metadata import version
from uuid import UUID, uuid5

from pydicom import Dataset, FileMetaDataset, uid

from retina_api.delivery.errors import DeliveryError
from retina_screening.db.models import Image, Patient, Visit
from retina_screening.db.models.images import Order

MAX_SHORT_STRING_LENGTH = 16
MAX_LONG_STRING_LENGTH = 64
SERIES_NUMBER = 900  # sorts the report after the images

_PATIENT_KEYWORDS = ("PatientName", "PatientID", "IssuerOfPatientID", "PatientBirthDate", "PatientSex")
_STUDY_KEYWORDS = ("StudyDate", "StudyTime", "StudyID", "StudyDescription", "ReferringPhysicianName")
_SEX_CODES = {"female": "F", "male": "M", "other": "O"}


@dataclass(frozen=True)
class ReportInstance:
    """One final report. `instance_id` determines its UIDs, so a repeated transfer creates no second copy."""

    instance_id: UUID
    pdf: bytes
    issued_at: datetime  # in the clinic's local time
    is_amended: bool


def select_source_image(images: Sequence[Image]) -> Image | None:
    """Return the last image that has a study UID, otherwise the last with an order id, otherwise None."""
    ordered_images = (image for image in reversed(images) if any(image.order))
    return max(ordered_images, key=lambda image: bool(image.order.study_uid), default=None)


def is_in_header_study(image: Image) -> bool:
    """Return whether the study of `image` is the one that its DICOM header describes."""
    has_same_uid = image.file_study_uid is not None and image.file_study_uid == image.order.study_uid
    return has_same_uid and not image.is_assigned_elsewhere(image.header_owner_id)


def build_dataset(
    report: ReportInstance, visit: Visit, source_image: Image | None, header: Dataset | None
) -> Dataset:
    """Build the instance. `header` is that of `source_image`, if `is_in_header_study` is true for it."""
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.SpecificCharacterSet = "ISO_IR 192"
    dataset.SOPClassUID = uid.EncapsulatedPDFStorage
    dataset.SOPInstanceUID = _format_uid(report.instance_id)
    _add_study(dataset, visit, source_image.order if source_image else Order(None, None))
    # A PACS can reject or quarantine an instance whose attributes differ from the rest of its study.
    if header is not None:
        _copy_attributes(header, dataset, _STUDY_KEYWORDS)
    if header is not None and source_image and source_image.file_patient_id:
        _copy_attributes(header, dataset, _PATIENT_KEYWORDS)
    else:
        _add_patient(dataset, visit.patient)
    _add_document(dataset, report, visit)
    return dataset


def _add_patient(dataset: Dataset, patient: Patient) -> None:
    if not _is_valid_string(patient.identifier, MAX_LONG_STRING_LENGTH):
        raise DeliveryError("DICOM cannot encode the patient id, which has a backslash or is too long.")
    dataset.PatientID = patient.identifier
    name_components = re.sub(r"[\\^=]", " ", patient.name or "").split(",", maxsplit=1)
    dataset.PatientName = "^".join(map(str.strip, name_components))[:MAX_LONG_STRING_LENGTH]
    dataset.PatientBirthDate = patient.birth_date
    dataset.PatientSex = _SEX_CODES.get(patient.sex or "")
    if patient.issuer and _is_valid_string(patient.issuer, MAX_LONG_STRING_LENGTH):
        dataset.IssuerOfPatientID = patient.issuer


def _add_study(dataset: Dataset, visit: Visit, order: Order) -> None:
    dataset.StudyInstanceUID = order.study_uid or _format_uid(uuid5(visit.patient.id, visit.id))
    # A truncated accession number could identify another order.
    is_encodable = _is_valid_string(order.order_id or "", MAX_SHORT_STRING_LENGTH)
    dataset.AccessionNumber = order.order_id if is_encodable else None
    dataset.StudyDate = visit.start_date
    dataset.StudyTime = dataset.StudyID = dataset.ReferringPhysicianName = None


def _add_document(dataset: Dataset, report: ReportInstance, visit: Visit) -> None:
    title = "Retinal screening report (amended)" if report.is_amended else "Retinal screening report"
    dataset.Modality = "DOC"
    dataset.SeriesInstanceUID = _format_uid(uuid5(report.instance_id, "series"))
    dataset.SeriesNumber = SERIES_NUMBER
    dataset.SeriesDescription = dataset.DocumentTitle = title
    dataset.Manufacturer = dataset.ManufacturerModelName = "retina-screening"
    dataset.SoftwareVersions = version("retina-screening")
    dataset.ConversionType = "WSD"
    dataset.InstanceNumber = visit.version
    dataset.ContentDate, dataset.ContentTime = f"{report.issued_at:%Y%m%d}", f"{report.issued_at:%H%M%S}"
    dataset.AcquisitionDateTime = f"{visit.start_date:%Y%m%d}"
    dataset.BurnedInAnnotation = "YES"
    dataset.ConceptNameCodeSequence = []
    dataset.VerificationFlag = "VERIFIED" if visit.reviewed else "UNVERIFIED"
    dataset.MIMETypeOfEncapsulatedDocument = "application/pdf"
    dataset.EncapsulatedDocument = report.pdf
    dataset.EncapsulatedDocumentLength = len(report.pdf)  # without the padding to an even length


def _copy_attributes(source: Dataset, target: Dataset, keywords: Sequence[str]) -> None:
    for keyword in keywords:
        if value := source.get(keyword):
            setattr(target, keyword, str(value))  # the text is encoded again, as UTF-8
        elif keyword not in ("IssuerOfPatientID", "StudyDescription"):  # these are optional
            setattr(target, keyword, None)


def _is_valid_string(text: str, max_length: int) -> bool:
    return len(text) <= max_length and "\\" not in text  # a backslash separates values


def _format_uid(identifier: UUID) -> str:
    """Return the UID that PS3.5 section B.2 derives from a UUID."""
    return f"2.25.{identifier.int}"
