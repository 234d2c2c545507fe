"""Localization of the optic disc, cup and fovea, and the laterality of the eye."""
