import pytest
from pydicom import config


@pytest.fixture
def as_tolerant_as_the_node(monkeypatch):
    for mode in ("reading_validation_mode", "writing_validation_mode"):
        monkeypatch.setattr(config.settings, mode, config.IGNORE)


@pytest.fixture
def saved(tmp_path):
    def save(content, name="file"):
        (tmp_path / name).write_bytes(content)
        return tmp_path / name

    return save
