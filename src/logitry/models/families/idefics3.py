"""Idefics3: a Llama that sees through SigLIP, whose patches are shuffled into tokens."""

from logitry.models import parts, vision_parts
from logitry.models.config import Config
from logitry.models.families import llama
from logitry.models.spec import IntoStream, Model, Shuffle, Stack


def describe(config: Config) -> Model:
    config.assume(tie_word_embeddings=False)
    text = config.text_model()
    text.require("model_type", "llama")
    text.ignore("pixel_shuffle_factor", "perceiver_config", "use_resampler", "qk_layer_norms", "neftune_noise_alpha")
    model = llama.describe(text)

    def describe_vision(vision: Config) -> Stack:
        vision.assume(hidden_size=1152, intermediate_size=3072, num_hidden_layers=12, num_attention_heads=16)
        vision.assume(image_size=224, patch_size=32)
        vision.ignore("size", "max_image_size", "use_base_siglip")  # the first two repeat the processor's settings
        merge = config.size("scale_factor", 2)
        inputs = vision.size("hidden_size") * merge**2
        projection = parts.linear("connector.modality_projection.proj", model.decoder.width, inputs)
        output = IntoStream((Shuffle(merge), projection), vision_parts.placeholder(config, 128_257))
        return vision_parts.siglip(vision, "vision_model", merge, output)

    return vision_parts.with_vision(model, config, describe_vision)
