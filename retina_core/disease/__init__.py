"""Lesions, retinopathy, other disease and diabetes in colour fundus images."""
