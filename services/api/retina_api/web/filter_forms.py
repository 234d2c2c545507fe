"""The filter forms of pages, which show an invalid value as a message beside its field."""

from collections.abc import Collection
from typing import Any, Self

from pydantic import ModelWrapValidatorHandler, PrivateAttr, ValidationError, model_validator

from retina_api.schemas.common import DateRangeQuery
from retina_screening.validation import PrintableText

_DATE_MESSAGE = "Enter a date, such as 2026-03-14."
_MESSAGES_BY_PARAMETER = {
    "from": _DATE_MESSAGE,
    "to": _DATE_MESSAGE,
    "q": "Enter at most 64 printable characters.",
    "outcome": "Choose an outcome from the list.",
    "patient_id": "Enter a patient id of printable characters.",
    "site": "Choose a site from the list.",
}


class FilterForm(DateRangeQuery):
    """A query that records the errors of its visible fields. If it has any, all fields have their default."""

    site: PrintableText | None = None

    _errors: dict[str, str] = PrivateAttr(default_factory=dict)

    @model_validator(mode="wrap")
    @classmethod
    def _record_errors(cls, values: Any, handler: ModelWrapValidatorHandler[Self]) -> Self:
        try:
            return handler(values)
        except ValidationError as error:
            form = handler({})
            for field_error in error.errors():
                if not field_error["loc"]:  # the only check of several fields is the order of the dates
                    form._errors["to"] = "Enter a date on or after the start date."
                elif (name := str(field_error["loc"][0])) in _MESSAGES_BY_PARAMETER:
                    form._errors[name] = _MESSAGES_BY_PARAMETER[name]
                else:
                    raise
            return form

    def get_errors(self, site_names: Collection[str]) -> dict[str, str]:
        """Return the message of each invalid field by parameter name. `site` must be in `site_names`."""
        if self.site is None or self.site in site_names:
            return self._errors
        return {"site": _MESSAGES_BY_PARAMETER["site"]}
