"""Enforcement of a key's site limit. `AuthenticatedRoute` applies it to every route."""

from collections.abc import Collection
from contextlib import suppress
from uuid import UUID

from fastapi import Request
from pydantic import TypeAdapter

from retina_api.dependencies import get_context, parse_patient_id_segment
from retina_screening.db.models import ApiKey
from retina_screening.db.site_scope import SiteScope
from retina_screening.enums import Role
from retina_screening.exceptions import PermissionDeniedError
from retina_screening.services.record_access import RecordReference, check_record_access

_RECORD_PARAMETERS = frozenset({"patient_id", "visit_id", "image_id"})
_UUID_ADAPTER = TypeAdapter(UUID)  # accepts the same forms as a route


def apply_site_limit(request: Request, api_key: ApiKey, route_roles: Collection[Role]) -> None:
    """Restrict the request's context to the key's sites, and authorize the record in its path.

    Write transactions see every row. A write must therefore name its record in the path, or be open to the
    upload role, whose routes disclose no patient data.
    """
    scope = SiteScope(api_key.id, tuple(map(UUID, api_key.site_ids or ())), api_key.role == "upload")
    context = request.state.context = get_context(request).restrict(scope)
    if request.method == "GET":
        return
    parameters = request.path_params
    if _RECORD_PARAMETERS.isdisjoint(parameters) and "upload" not in route_roles:
        raise PermissionDeniedError("This route requires a key that is not limited to some sites.")
    identifier = parameters.get("patient_id")
    image_id = None
    with suppress(KeyError, ValueError):  # the route rejects a malformed id
        image_id = _UUID_ADAPTER.validate_python(parameters["image_id"])
    reference = RecordReference(
        identifier and parse_patient_id_segment(identifier), parameters.get("visit_id"), image_id
    )
    check_record_access(context.database, api_key.clinic_id, reference)
