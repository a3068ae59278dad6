import pytest
import yaml

from tests.support import scenes

gcs, cloud = scenes.gcs, scenes.cloud


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def save(tmp_path):
    def save(document, name="cluster.yaml"):
        (tmp_path / name).write_text(yaml.safe_dump(document))
        return tmp_path / name

    return save
