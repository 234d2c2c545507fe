from retina_screening.rules.conditions import is_diabetic


def test_is_diabetic_recognizes_synonyms():
    for condition in (
        "Type 2 diabetes",
        "type_2_diabetes",
        "T2DM",
        "t1d",
        "diabetes",
        "Diabetic nephropathy",
    ):
        assert is_diabetic(["hypertension", condition]), condition
    assert not is_diabetic(["IFG", "prediabetes", "Pre-diabetes", "diabetes insipidus", "no diabetes"])
