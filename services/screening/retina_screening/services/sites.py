"""A clinic's sites, and the selection of an upload's site."""

from collections.abc import Iterable
from uuid import UUID

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from retina_core.exceptions import ConflictError, InputError
from retina_core.metadata.filenames import normalize_unicode
from retina_screening.db.database import Database
from retina_screening.db.models import ApiKey, Base, Site
from retina_screening.db.queries import get_clinic_record
from retina_screening.db.transactions import ClinicSession, clinic_transaction
from retina_screening.services import audit


def list_sites(database: Database, api_key: ApiKey) -> list[Site]:
    """Return the sites that `api_key` has access to, including inactive ones, ordered by name."""
    with database.read_session() as session:
        return [
            site
            for site in load_sites(session, api_key.clinic_id)
            if api_key.site_ids is None or str(site.id) in api_key.site_ids
        ]


def load_sites(session: Session, clinic_id: int) -> list[Site]:
    """Return every site of the clinic, ordered by name."""
    sites = session.scalars(select(Site).filter_by(clinic_id=clinic_id))
    return sorted(sites, key=lambda site: _get_comparison_key(site.name))


def find_site(sites: Iterable[Site], name: str) -> Site | None:
    """Return the site called `name`, ignoring letter case and Unicode form unless a name is identical."""
    matches = [site for site in sites if _get_comparison_key(site.name) == _get_comparison_key(name)]
    return max(matches, key=lambda site: site.name == name, default=None)


def require_site(sites: list[Site], name: str) -> Site:
    """Return the site called `name`, or raise an `InputError` that lists the names of `sites`."""
    if site := find_site(sites, name):
        return site
    raise InputError(f"There is no site {name!r}. Available sites: {_format_names(sites)}.")


def resolve_upload_site(database: Database, api_key: ApiKey, name: str | None) -> UUID | None:
    """Return the id of an upload's site: `name`, else the key's default site, else its only site.

    Raise `InputError` if `name` is not an active site of the key, or if a site-limited key must choose one.
    """
    if not name and (api_key.site_id or api_key.site_ids is None):
        return api_key.site_id
    sites = [site for site in list_sites(database, api_key) if site.is_active]
    if name:
        return require_site(sites, name).id
    if len(sites) != 1:
        raise InputError(f"`site` is required for this key. Available sites: {_format_names(sites)}.")
    return sites[0].id


def get_site_name(session: ClinicSession, site_id: UUID | None) -> str | None:
    """Return the value for a `site` column. The clinic lock excludes a concurrent rename."""
    return session.get_one(Site, site_id).name if site_id else None


def create_site(database: Database, api_key: ApiKey, name: str) -> Site:
    """Create a site in the key's clinic, or raise `ConflictError` if the name is in use."""
    with clinic_transaction(database, api_key.clinic_id) as session:
        return add_site(session, api_key, api_key.clinic_id, name)


def add_site(session: ClinicSession, api_key: ApiKey | None, clinic_id: int, name: str) -> Site:
    """Add a site to `session`. `api_key` is None for the command line."""
    site = Site(clinic_id=clinic_id, name=_validate_name(load_sites(session, clinic_id), name))
    session.add(site)
    audit.record_change(session, api_key, "site.created", site, {"name": site.name})
    return site


def update_site(
    database: Database, api_key: ApiKey, site_id: UUID, name: str | None, is_active: bool | None
) -> Site:
    """Change the values that are not None. A new name also applies to the stored images and visits."""
    with clinic_transaction(database, api_key.clinic_id) as session:
        site = get_clinic_record(session, api_key.clinic_id, Site, site_id)
        values: dict[str, object] = {} if is_active is None else {"is_active": is_active}
        if name is not None and name != site.name:
            other_sites = [other for other in load_sites(session, site.clinic_id) if other is not site]
            values["name"] = name = _validate_name(other_sites, name)
            _rename_references(session, site, name)
        if changes := audit.apply_changes(site, values):
            audit.record_change(session, api_key, "site.changed", site, changes)
    return site


def _rename_references(session: ClinicSession, site: Site, name: str) -> None:
    for table in Base.metadata.sorted_tables:
        if "site" in table.c:
            session.execute(
                update(table).filter_by(clinic_id=site.clinic_id, site=site.name).values(site=name)
            )


def _validate_name(existing_sites: Iterable[Site], name: str) -> str:
    name = normalize_unicode(name.strip())
    if not name or not name.isprintable():
        raise InputError(f"The site name must be non-empty printable text, not {name!r}.")
    if site := find_site(existing_sites, name):
        raise ConflictError(f"The site {site.name!r} already exists.")
    return name


def _get_comparison_key(name: str) -> str:
    return normalize_unicode(name.strip()).casefold()


def _format_names(sites: Iterable[Site]) -> str:
    return ", ".join(repr(site.name) for site in sites) or "none"
