"""`__all__` is written out for editors, so nothing else keeps it in step with the registry."""

import hf_labelemb
from hf_labelemb.models.registry import MODEL_CLASSES


def test_every_public_name_resolves():
    assert all(hasattr(hf_labelemb, name) for name in hf_labelemb.__all__)


def test_every_registered_model_and_config_is_public():
    names = {each.__name__ for model in MODEL_CLASSES for each in (model, model.config_class)}
    assert names <= set(hf_labelemb.__all__)
