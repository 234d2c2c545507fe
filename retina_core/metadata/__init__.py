"""Patient, eye and date metadata from file lists and file names. No module here decodes pixels."""
