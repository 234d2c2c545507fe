"""The biomarker catalogue and the measurement of each biomarker."""
