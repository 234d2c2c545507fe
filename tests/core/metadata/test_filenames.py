from retina_core.metadata.filenames import get_skip_reason


def test_get_skip_reason_skips_only_non_image_names():
    skipped_names = (
        "Thumbs.db a/.DS_Store __MACOSX/a/b.jpg a/._b.jpg a/Report.HTML DICOMDIR ~$list.xlsx a.jpg.part"
    )
    assert all(map(get_skip_reason, skipped_names.split()))
    assert not any(
        map(get_skip_reason, ["a.jpg", "./a/IM000001", "1.2.840.1", "a.vol", "a.xyz", "report.txt/a.png"])
    )
