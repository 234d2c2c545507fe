"""Typesetting of a report's content. No patient data is written to disk."""

import base64
import json
from collections.abc import Mapping
from dataclasses import asdict
from importlib.resources import files
from typing import Literal
from uuid import UUID

import typst

from retina_api.pdf.content import ReportContent
from retina_api.pdf.fonts import FONT_FILES, escape_missing_glyphs, load_fonts

PaperSize = Literal["a4", "letter"]

_TEMPLATE = (files("retina_api") / "templates" / "visit_report.typ").read_bytes()


def render_pdf(content: ReportContent, previews: Mapping[UUID, bytes], paper: PaperSize) -> bytes:
    """Return the PDF of `content`. `previews` contains the JPEG file of each image that has one."""
    content_json = json.dumps(asdict(content), default=str, ensure_ascii=False)
    escaped_json = escape_missing_glyphs(content_json)
    options = {
        "paper": "us-letter" if paper == "letter" else paper,
        "fonts": list(FONT_FILES),
        "has_missing_glyphs": escaped_json != content_json,
        "previews": {str(image_id): base64.b64encode(jpeg).decode() for image_id, jpeg in previews.items()},
    }
    # The template reads the inputs as JSON, so users' text is never evaluated as markup.
    inputs = {"content": escaped_json, "options": json.dumps(options)}
    # PDF/A is the archival format, and makes a missing glyph an error.
    return typst.compile(_TEMPLATE, font_paths=load_fonts(), sys_inputs=inputs, pdf_standards="a-2b")
