"""The screening application: database, job queue, file storage and the service layer."""
