"""The Jinja environment. Pages inline their CSS, JavaScript and images, so a saved page is complete."""

import base64
import hashlib
from dataclasses import dataclass
from functools import cached_property
from importlib.resources import files

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from retina_api.schemas.reports import DISCLAIMER
from retina_api.web import formatting
from retina_core.biomarkers import catalogue
from retina_core.outcome import GRADE_NAMES
from retina_core.result import PIPELINE_VERSION
from retina_core.visualization.palette import LEGEND
from retina_screening.enums import ADMIN_ROLES, COORDINATOR_ROLES, GRADER_ROLES, READER_ROLES, UPLOADER_ROLES
from retina_screening.services.history import format_grading
from retina_screening.storage.base import StoredFile


def _read_static_files(*names: str) -> str:
    return "\n".join((files("retina_api") / "static" / name).read_text("utf-8") for name in names)


def _compute_hash(text: str) -> str:
    return f"sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}"


@dataclass(frozen=True)
class PageAssets:
    """The inline stylesheet and script of a page, and the libraries that it loads by their hashes."""

    stylesheet: str
    script: str
    libraries: tuple[str, ...] = ()

    @cached_property
    def content_security_policy(self) -> str:
        """A policy that allows only these assets."""
        script_sources = " ".join(f"'{_compute_hash(text)}'" for text in (self.script, *self.libraries))
        return (
            f"default-src 'none'; style-src '{_compute_hash(self.stylesheet)}'; script-src {script_sources}; "
            "img-src 'self' data:; connect-src 'self'; form-action 'self'; base-uri 'none'; "
            "frame-ancestors 'none'"
        )


_STYLESHEET = _read_static_files(
    "site.css", "layers.css", "report.css", "statistics.css", "intake.css", "admin.css"
)
_SCRIPT = _read_static_files(
    "site.js",
    "drafts.js",
    "report.js",
    "field_errors.js",
    "held.js",
    "visit_cards.js",
    "upload_transfer.js",
    "upload.js",
    "admin.js",
)
_DEFAULT_ASSETS = PageAssets(_STYLESHEET, _SCRIPT)
VIEWER_LIBRARY = _read_static_files("vendor/openseadragon.min.js")
WORKSTATION_ASSETS = PageAssets(
    _read_static_files("site.css", "layers.css", "workstation/workstation.css"),
    _read_static_files(
        "site.js",
        "drafts.js",
        *(f"workstation/{name}.js" for name in ("pane", "viewer", "review", "navigation")),
    ),
    (VIEWER_LIBRARY,),
)

_ENVIRONMENT = Environment(
    loader=PackageLoader("retina_api"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.filters.update(
    format_audit_value=formatting.format_audit_value,
    format_biomarker=formatting.format_biomarker,
    format_date=formatting.format_date,
    format_grading=format_grading,
    format_timestamp=formatting.format_timestamp,
    format_patient_path=formatting.format_patient_path,
    format_percent=formatting.format_percent,
    format_symbol=formatting.format_symbol,
    get_unit=formatting.get_unit,
    list_missing_reasons=formatting.list_missing_reasons,
)
_ENVIRONMENT.globals.update(
    catalogue=catalogue,
    formatting=formatting,
    legend=LEGEND,
    pipeline_version=PIPELINE_VERSION,
    grade_names=GRADE_NAMES,
    disclaimer=DISCLAIMER,
    viewer_library_hash=_compute_hash(VIEWER_LIBRARY),
)


def encode_data_url(name: str, file: StoredFile) -> str:
    """Return the PNG or JPEG artifact `name` as a URL that embeds it."""
    media_type = "image/png" if name.endswith(".png") else "image/jpeg"
    return f"data:{media_type};base64,{base64.b64encode(file.read_bytes()).decode()}"


def render_page(
    request: Request,
    template_name: str,
    status: int = 200,
    /,
    assets: PageAssets = _DEFAULT_ASSETS,
    **variables: object,
) -> HTMLResponse:
    """Render a template with `variables` and the permissions of the request's browser session."""
    csrf_token = getattr(request.state, "csrf_token", None)
    api_key = getattr(request.state, "api_key", None)
    role = api_key.role if csrf_token and api_key else None  # links and forms require a browser session
    html = _ENVIRONMENT.get_template(template_name).render(
        stylesheet=Markup(assets.stylesheet),
        script=Markup(assets.script),
        api_key=api_key,
        csrf_token=csrf_token,
        can_read=role in READER_ROLES,
        can_upload=role in UPLOADER_ROLES,
        can_coordinate=role in COORDINATOR_ROLES,
        can_grade=role in GRADER_ROLES,
        can_erase=role in ADMIN_ROLES,
        to_local_time=api_key.clinic.to_local_time if api_key else None,
        today=api_key.clinic.get_today() if api_key else None,
        **variables,
    )
    return HTMLResponse(html, status, {"Content-Security-Policy": assets.content_security_policy})
