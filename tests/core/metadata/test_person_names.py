import pytest

from retina_core.metadata.person_names import is_same_name, parse_dicom_name


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Doe^Jane^Mary^Dr^PhD", "Doe, Jane Mary"),
        ("Doe^^^^", "Doe"),
        ("=山田^太郎", "山田, 太郎"),
        *(
            (text, None)
            for text in (
                "",
                "^^",
                "Anonymous",
                "UNKNOWN^UNKNOWN",
                "Anonymous^Patient",
                "NO NAME",
                "M\ufffdller",
            )
        ),
    ],
)
def test_parse_dicom_name_formats_name_or_discards_placeholder(text, expected):
    assert parse_dicom_name(text) == expected


@pytest.mark.parametrize(
    ("first_name", "second_name", "expected"),
    [
        ("O'Neil, José", "JOSE ONEIL", True),
        ("Doe, Jane Mary", "Mrs J. Doe", True),
        ("Doe, Jane Mary", "Doe, Jane", True),
        ("De Souza, Ana", "Desouza, Ana", True),
        ("Jones, J", "John Jones", True),
        ("Müller, Jürgen", "MUELLER, JUERGEN", True),
        ("Müller, Jürgen", "MULLER, JURGEN", True),
        ("Sørensen, Łukasz", "Sorensen, Lukasz", True),
        ("Yıldız, Ayşe", "YILDIZ, AYSE", True),
        ("Müller, Jan", "Möller, Jan", False),
        ("Doe, Jane", "Doe, John", False),
        ("Doe, Jane", "Roe, Jane", False),
        ("Doe, M", "Doe, Jane", False),
        ("山田, 太郎", "山田, 花子", False),
        ("राम", "रमा", False),
    ],
)
def test_is_same_name_tolerates_only_formatting_differences(first_name, second_name, expected):
    assert is_same_name(first_name, second_name) == is_same_name(second_name, first_name) == expected
