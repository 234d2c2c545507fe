"""The results that release 0.1.0 stored appear in every form of the report."""

import json
import tarfile
from pathlib import Path

import pypdfium2

from tests.support.api_calls import assert_success, build_patient_path
from tests.support.service import Service

RELEASE_ARCHIVE = Path(__file__).parents[1] / "system/releases/0.1.0.tar.xz"


def test_released_measurements_appear_in_page_pdf_and_fhir(tmp_path):
    with tarfile.open(RELEASE_ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    with Service(tmp_path, workers=0) as service:
        client = service.create_client(key=json.loads((tmp_path / "served.json").read_text())["key"])
        measured_count = 0
        for summary in assert_success(client.get("/v1/visits"))["items"]:
            visit_path = f"/v1/visits/{summary['id']}"
            page_path = f"{build_patient_path(summary['patient_id'])}/report?visit={summary['id']}"
            html = client.get(page_path, headers={"Accept": "text/html"}).raise_for_status().text
            bundle = (
                client.get(f"{visit_path}/report", headers={"Accept": "application/fhir+json"})
                .raise_for_status()
                .text
            )
            with pypdfium2.PdfDocument(client.get(f"{visit_path}/report").content) as document:
                pdf_text = "".join(page.get_textpage().get_text_range() for page in document)
            for image in assert_success(client.get(visit_path))["images"]:
                if avr := (image["biomarkers"] or {}).get("avr"):
                    measured_count += 1
                    assert f"{avr:.3f}" in html and f"{avr:.3f}" in pdf_text and str(avr) in bundle
                    assert "Another version measured" in html
    assert measured_count
