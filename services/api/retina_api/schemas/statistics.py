"""The query of the statistics."""

from pydantic import Field

from retina_api.schemas.common import DateRangeQuery
from retina_screening.services.programme_statistics import StatisticsFilter
from retina_screening.validation import PrintableText


class StatisticsQuery(DateRangeQuery):
    """The query parameters of the statistics."""

    site: PrintableText | None = Field(None, description="The name of the site of a visit's last image.")

    def to_filter(self) -> StatisticsFilter:
        """Return the parameters that select visits."""
        return StatisticsFilter(self.start_date, self.end_date, self.site)
