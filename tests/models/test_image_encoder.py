import shutil

import huggingface_hub
import numpy as np
import pytest
import torch
from pictures import MEAN, STD, save_encoder, tiny_resnet

from elman.data.encoder_files import DEFAULT_ENCODER, find_encoder, find_recorded_encoder
from elman.errors import ElmanError
from elman.models.image_encoder import ImageEncoder

PIXELS = np.random.default_rng(0).integers(0, 256, (3, 32, 32, 3), np.uint8)
SCALED = torch.tensor((PIXELS / 255 - MEAN) / STD).float().permute(0, 3, 1, 2)


@pytest.fixture
def folder(tmp_path):
    return save_encoder(tmp_path / "encoder", tiny_resnet())


@pytest.fixture
def offline(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "empty"))


def encode(folder):
    return ImageEncoder(find_encoder(folder), torch.device("cpu"))(PIXELS)


def test_a_resnet_gives_the_features_that_transformers_does(folder):
    wanted = tiny_resnet()(SCALED).last_hidden_state.detach().flatten(2).transpose(1, 2)
    np.testing.assert_allclose(encode(folder), wanted, rtol=2e-3, atol=1e-4)


def test_a_vision_transformer_gives_its_patches_pooled(tmp_path):
    from transformers import ViTConfig, ViTForImageClassification

    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    network = ViTForImageClassification(ViTConfig(image_size=32, patch_size=4, **sizes)).eval()
    patches = network.vit(SCALED).last_hidden_state.detach()[:, 1:]
    wanted = patches.reshape(3, 4, 2, 4, 2, 8).mean((2, 4)).reshape(3, 16, 8)
    got = encode(save_encoder(tmp_path, network, size={"height": 32, "width": 32}))
    np.testing.assert_allclose(got, wanted, rtol=2e-3, atol=1e-4)


def test_pickled_weights_are_not_read(folder):
    (folder / "model.safetensors").unlink()
    torch.save(tiny_resnet().state_dict(), folder / "pytorch_model.bin")
    with pytest.raises(ElmanError, match=r"has no model\.safetensors"):
        find_encoder(folder)


def test_an_encoders_own_code_is_not_run(folder):
    (folder / "own.py").write_text(f"open({str(folder / 'ran')!r}, 'w')")
    (folder / "config.json").write_text(
        '{"model_type": "own", "auto_map": {"AutoConfig": "own.Config", "AutoModel": "own.Model"}}'
    )
    with pytest.raises(ElmanError, match="Cannot load the encoder"):
        encode(folder)
    assert not (folder / "ran").exists()


def test_absent_weights_are_not_made_up(folder):
    config = folder / "config.json"
    config.write_text(config.read_text().replace('"depths": [\n    1', '"depths": [\n    2'))
    with pytest.raises(ElmanError, match=r"lacks \d+ of its weights"):
        encode(folder)


@pytest.mark.parametrize("text", ["{", "[]", '{"size": 32}', '{"size": 1e9, "do_normalize": false}'])
def test_bad_settings_are_named(text, folder):
    (folder / "preprocessor_config.json").write_text(text)
    with pytest.raises(ElmanError, match=r"preprocessor_config\.json must give a size"):
        find_encoder(folder)


def test_a_moved_encoder_is_known_and_a_changed_one_is_noticed(folder, tmp_path):
    files = find_encoder(folder)
    assert find_recorded_encoder(files.name, files.fingerprint, None) == files
    moved = shutil.move(folder, tmp_path / "moved")
    with pytest.raises(ElmanError, match=r"or is gone\. Give --encoder"):
        find_recorded_encoder(files.name, files.fingerprint, None)
    assert find_recorded_encoder(files.name, files.fingerprint, moved).folder == moved
    other = tiny_resnet()
    next(other.parameters()).data[0] += 1
    with pytest.raises(ElmanError, match="has other weights"):
        find_recorded_encoder(files.name, files.fingerprint, save_encoder(moved, other))


def test_without_a_network_the_message_says_how_to_supply_the_encoder(offline):
    with pytest.raises(
        ElmanError, match=r"(?s)could not be downloaded.*hf download microsoft/resnet-50.*--encoder"
    ):
        find_encoder(DEFAULT_ENCODER)


def test_a_model_file_cannot_order_a_download(offline, caplog):
    with pytest.raises(ElmanError, match="needs the picture encoder 'someone/something'"):
        find_recorded_encoder("someone/something", "0", None)
    assert "Downloading" not in caplog.text
