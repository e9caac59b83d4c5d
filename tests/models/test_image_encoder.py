from dataclasses import replace

import numpy as np
import pytest
import torch
from images import MEAN, STD, save_encoder, tiny_resnet
from PIL import Image

from elman.data.encoder_files import find_encoder
from elman.data.images import square_pixels
from elman.errors import ElmanError
from elman.models.image_encoder import ImageEncoder

PIXELS = np.random.default_rng(0).integers(0, 256, (3, 32, 32, 3), np.uint8)
SCALED = torch.tensor((PIXELS / 255 - MEAN) / STD).float().permute(0, 3, 1, 2)


@pytest.fixture
def folder(tmp_path):
    return save_encoder(tmp_path / "encoder", tiny_resnet())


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


def tiny_model(name):
    """A random network with its own processor, as transformers saves them."""
    import transformers as tf
    from transformers.models.auto.image_processing_auto import get_image_processor_class_from_name as named

    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    sizes |= {"image_size": 32, "patch_size": 8}
    square = {"height": 32, "width": 32}
    if name == "efficientnet":
        blocks = {"kernel_sizes": [3], "in_channels": [32], "out_channels": [8], "strides": [1]}
        blocks |= {
            "num_block_repeats": [1],
            "expand_ratios": [1],
            "hidden_dim": 1280,
            "initializer_range": 0.5,
        }
        config = tf.EfficientNetConfig(width_coefficient=1.0, depth_coefficient=1.0, **blocks)
        processor = named("EfficientNetImageProcessorPil")(size=square, rescale_offset=True, resample=0)
    elif name == "mobilevit":
        config = tf.MobileViTConfig(hidden_sizes=[8] * 3, neck_hidden_sizes=[8] * 7, initializer_range=0.3)
        processor = named("MobileViTImageProcessorPil")(size={"shortest_edge": 32}, crop_size=square)
    elif name == "vit_mae":
        config, processor = tf.ViTMAEConfig(**sizes), named("ViTImageProcessorPil")(size=square)
    else:
        config = tf.CLIPConfig(vision_config=sizes, text_config=sizes | {"vocab_size": 4})
        processor = named("CLIPImageProcessorPil")(size={"shortest_edge": 32}, crop_size=square)
    return tf.AutoModel.from_config(config).eval(), processor


@pytest.mark.parametrize("name", ["efficientnet", "mobilevit", "vit_mae", "clip"])
def test_an_encoder_gets_the_pixels_of_its_own_processor_and_repeats_itself(name, tmp_path):
    network, processor = tiny_model(name)
    network.save_pretrained(tmp_path)
    if name == "clip":  # as transformers 5 saves a processor of text and images
        (tmp_path / "processor_config.json").write_text(
            f'{{"image_processor": {processor.to_json_string()}}}'
        )
    else:
        processor.save_pretrained(tmp_path)
    image = Image.fromarray(PIXELS[0].repeat(2, 0).repeat(2, 1)[:50, :50])
    image.save(tmp_path / "a.png")
    encoder = ImageEncoder(files := find_encoder(tmp_path), torch.device("cpu"))
    pixels = square_pixels(tmp_path / "a.png", files.size, encoder.resample)[None]
    wanted = processor(image, return_tensors="pt")["pixel_values"]
    torch.testing.assert_close(encoder.pixel_values(pixels), wanted)
    features = encoder(pixels)
    assert features.std() > 0
    np.testing.assert_array_equal(encoder(pixels), features)
    if name == "vit_mae":  # transformers says where it moved each patch
        network.config.mask_ratio = 0.0
        result = network(wanted)
        patches = result.last_hidden_state[0, 1:][result.ids_restore[0]]
        np.testing.assert_allclose(features[0], patches.detach(), rtol=2e-3, atol=1e-3)


def test_a_model_of_format_1_keeps_the_pixels_that_it_was_trained_on(tmp_path):
    files = find_encoder(save_encoder(tmp_path, tiny_resnet(), rescale_factor=1))
    earlier = replace(files, record=replace(files.record, own_processor=False))
    torch.testing.assert_close(ImageEncoder(earlier, torch.device("cpu")).pixel_values(PIXELS), SCALED)
    assert ImageEncoder(files, torch.device("cpu")).pixel_values(PIXELS).max() > 255
