import json
import shutil
from dataclasses import replace

import huggingface_hub
import pytest

from elman.data.encoder_files import DEFAULT_ENCODER, EncoderRecord, find_encoder, find_recorded_encoder
from elman.errors import ElmanError

OLD, NEW = "a" * 40, "b" * 40


def write_encoder(folder, weights="weights"):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text("{}")
    (folder / "preprocessor_config.json").write_text(json.dumps({"size": 32}))
    (folder / "model.safetensors").write_text(weights)
    return folder


class Hub:
    """Stands in for `snapshot_download`. Each commit has other weights."""

    def __init__(self, cache):
        self.cache, self.head, self.requests = cache, OLD, []

    def __call__(self, name, revision, allow_patterns, local_files_only):
        folder = self.cache / name / (revision or self.head or "none")
        if not local_files_only:
            self.requests.append((name, revision))
            if self.head is None:
                raise ConnectionError("no route")
            write_encoder(folder, folder.name)
        if not folder.exists():
            raise FileNotFoundError(name)
        return str(folder)


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ELMAN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(huggingface_hub, "snapshot_download", hub := Hub(tmp_path / "hub"))
    return hub


@pytest.mark.parametrize(
    "name", ["models/resnet", "modles/resnet50", "resnet", "./resnet", "/no/such/folder"]
)
def test_a_mistyped_folder_is_refused_with_no_request(name, hub, tmp_path):
    write_encoder(tmp_path / "models" / "resnet50")
    with pytest.raises(ElmanError, match=f"no folder '{name}'.*hf://OWNER/NAME"):
        find_encoder(name)
    assert hub.requests == []


def test_a_download_is_asked_for_once_and_then_the_bare_name_serves(hub):
    files = find_encoder("hf://someone/vit")
    assert (files.record.name, files.record.revision) == ("someone/vit", OLD)
    assert find_encoder("someone/vit") == find_encoder("hf://someone/vit") == files
    assert hub.requests == [("someone/vit", None)]
    assert find_encoder(f"hf://someone/vit@{NEW}").record.revision == NEW


@pytest.mark.parametrize(("name", "given"), [(DEFAULT_ENCODER, None), ("someone/vit", "hf://someone/vit")])
def test_the_recorded_revision_is_fetched_after_the_hub_has_moved_on(name, given, hub):
    record = find_encoder(given or name).record
    shutil.rmtree(hub.cache)
    hub.head = NEW
    assert find_recorded_encoder(record, given).folder.name == OLD
    assert hub.requests == [(name, None), (name, OLD)]


def test_a_model_file_cannot_order_a_download_or_open_a_folder(hub, tmp_path):
    with pytest.raises(ElmanError, match=r"needs the image encoder 'someone/vit'.*hf://someone/vit"):
        find_recorded_encoder(EncoderRecord("0", "someone/vit", OLD))
    assert hub.requests == []
    record = find_encoder(folder := write_encoder(tmp_path / "encoder")).record
    shutil.rmtree(tmp_path / "cache")
    with pytest.raises(ElmanError, match="has not been used on this machine"):
        find_recorded_encoder(record, None, str(folder))


def test_without_a_network_the_message_says_how_to_supply_the_encoder(hub):
    hub.head = None
    with pytest.raises(
        ElmanError, match=r"(?s)no route.*hf download microsoft/resnet-50 --revision a+ .*--encoder"
    ):
        find_recorded_encoder(EncoderRecord("0", DEFAULT_ENCODER, OLD))


def test_a_folder_is_known_by_its_fingerprint_alone(tmp_path):
    files = find_encoder(folder := write_encoder(tmp_path / "encoder"))
    assert replace(files.record, fingerprint="") == EncoderRecord("", own_processor=True)
    assert find_recorded_encoder(files.record) == files
    moved = shutil.move(folder, tmp_path / "moved")
    with pytest.raises(ElmanError, match=r"or is gone\. Give --encoder"):
        find_recorded_encoder(files.record)
    assert find_recorded_encoder(files.record, moved).folder == moved
    assert find_recorded_encoder(files.record).folder == moved
    with pytest.raises(ElmanError, match="has other weights"):
        find_recorded_encoder(files.record, write_encoder(moved, "other"))


@pytest.mark.parametrize("text", ["{", "[]", "{}", '{"size": 1e9}'])
def test_bad_settings_are_named(text, tmp_path):
    (write_encoder(tmp_path / "encoder") / "preprocessor_config.json").write_text(text)
    with pytest.raises(ElmanError, match=r"preprocessor_config\.json must give a size"):
        find_encoder("encoder")
