"""Detection of the field of view, and resampling to the working grid."""
