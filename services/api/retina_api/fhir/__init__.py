"""The report of a visit as a FHIR R4 Bundle."""
