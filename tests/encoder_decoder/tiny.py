"""Tiny random encoder-decoder models, and what transformers makes of them."""

import json
from pathlib import Path

import numpy as np

EOS = 2
_IDS = {"vocab_size": 300, "pad_token_id": 1, "bos_token_id": 0, "eos_token_id": EOS}
_T5 = _IDS | {
    "d_model": 40,
    "d_kv": 12,
    "d_ff": 70,
    "num_layers": 2,
    "num_decoder_layers": 3,
    "num_heads": 3,
    "relative_attention_num_buckets": 8,
    "relative_attention_max_distance": 18,
    "decoder_start_token_id": 1,
}
_BART = _IDS | {
    "d_model": 48,
    "encoder_layers": 2,
    "decoder_layers": 2,
    "encoder_attention_heads": 2,
    "decoder_attention_heads": 4,
    "encoder_ffn_dim": 70,
    "decoder_ffn_dim": 50,
    "max_position_embeddings": 300,
    "decoder_start_token_id": EOS,
    "forced_eos_token_id": None,
}

# name: (model_type, config)
ENCODER_DECODERS = {
    "t5": ("t5", _T5),
    "flan-t5": ("t5", _T5 | {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False, "d_kv": 64}),
    "mt5": ("mt5", _T5),
    "bart": ("bart", _BART),
    "mbart": ("mbart", _BART | {"scale_embedding": True}),
    "marian": (
        "marian",
        _BART | {"activation_function": "swish", "scale_embedding": True, "decoder_start_token_id": 1},
    ),
    "m2m_100": ("m2m_100", _BART),
}


def tiny_model(name, **changes):
    """No weight is left at 0 or 1."""
    import torch
    import transformers

    family, settings = ENCODER_DECODERS[name]
    config = transformers.AutoConfig.for_model(family, **settings | changes)
    model, random = transformers.AutoModelForSeq2SeqLM.from_config(config), torch.Generator().manual_seed(0)
    if name == "flan-t5":
        model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.clone())
    for key, weight in [*model.named_parameters(), *model.named_buffers()]:
        if key.endswith("bias"):
            weight.data.normal_(0, 0.2, generator=random)
        elif weight.ndim == 1:
            weight.data.normal_(1, 0.2, generator=random)
        elif weight.requires_grad:
            is_unscaled_query = key.endswith(".q.weight")
            weight.data.normal_(0, (0.3 if is_unscaled_query else 1) / weight.shape[1] ** 0.5, generator=random)
    return model.eval()


def saved(model, folder, **generation):
    """`generation` goes into generation_config.json."""
    model.save_pretrained(folder)
    path = Path(folder, "generation_config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | generation))
    return str(folder)


def oracle(folder, dtype="float32"):
    import transformers

    return transformers.AutoModelForSeq2SeqLM.from_pretrained(folder, dtype=dtype).eval()


def random_source(length, seed=0):
    return [*np.random.default_rng([length, seed]).integers(3, 300, length - 1).tolist(), EOS]


def oracle_logprobs(model, source, tokens):
    """[tokens, vocabulary]: at each of the tokens, which follow the start token."""
    import torch

    inputs = torch.tensor([[model.generation_config.decoder_start_token_id, *tokens[:-1]]])
    with torch.no_grad():
        return model(torch.tensor([source]), decoder_input_ids=inputs).logits[0].float().log_softmax(-1).numpy()


def oracle_outputs(model, source, decoder_prompt=(), **settings):
    """(tokens, score) of each beam, or with no score of the one greedy output."""
    import torch

    opening = [model.generation_config.decoder_start_token_id, *decoder_prompt]
    found = model.generate(
        torch.tensor([source]),
        attention_mask=torch.ones(1, len(source), dtype=torch.long),
        decoder_input_ids=torch.tensor([opening]),
        return_dict_in_generate=True,
        output_scores=True,
        use_cache=False,  # which fails where a T5 has more layers in its decoder
        **settings,
    )
    rows = found.sequences[:, len(opening) :].tolist()
    if "beam_indices" not in found:
        return [(rows[0], None)]
    lengths, scores = (found.beam_indices >= 0).sum(1).tolist(), found.sequences_scores.tolist()
    return [(row[:length], score) for row, length, score in zip(rows, lengths, scores, strict=True) if score > -1e6]
