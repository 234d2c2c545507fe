import pytest

from retina_core import analysis
from retina_core.options import Options


@pytest.mark.parametrize(
    ("options", "expected_names"),
    [(Options(), set()), (Options("bimso", "bicros-os", "statistical"), {"bimso", "bicros", "cooccurrence"})],
)
def test_warm_up_loads_models_of_selected_methods_only(monkeypatch, options, expected_names):
    loaded_names = set()
    monkeypatch.setattr(analysis, "load_model", lambda name, _directory: loaded_names.add(name))
    analysis.warm_up(options)
    assert loaded_names >= {"layout", "disc", "vessels", "artery_vein", "lesions", "retinopathy"}
    assert loaded_names & analysis.METHODS_BY_MODEL.keys() == expected_names
