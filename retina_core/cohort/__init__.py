"""Association of biomarkers with the phenotypes of a cohort (thesis section 3.3.2)."""
