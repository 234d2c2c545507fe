"""The Alembic environment. `create_alembic_config` supplies the connection."""

from typing import Literal

from alembic import context

from retina_screening.db.models import Base, UTCDateTime
from retina_screening.db.search_index import is_search_index_object
from retina_screening.services.visit_upgrade import evaluate_migrated_visits


def _render_column_type(_item_type: str, item: object, _context: object) -> str | Literal[False]:
    """Render `UTCDateTime` as its SQL type, so that a migration does not import the ORM models."""
    return "sa.DateTime()" if isinstance(item, UTCDateTime) else False


context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=Base.metadata,
    include_name=lambda name, _object_type, _parent_names: not is_search_index_object(name),
    render_as_batch=True,
    render_item=_render_column_type,
)
with context.begin_transaction():
    context.run_migrations()
    # The evaluation uses the ORM models, which match only the latest revision.
    if context.get_context().get_current_revision() == context.get_head_revision():
        evaluate_migrated_visits(context.config.attributes["connection"])
