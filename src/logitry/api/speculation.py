"""From the options to the proposers."""

import logging
from dataclasses import replace

from logitry.backends import load_backend
from logitry.backends.footprint import refuse_unless_it_fits
from logitry.backends.protocol import ModelSetup
from logitry.contract.errors import InvalidRequest
from logitry.contract.options import EngineOptions
from logitry.engine.speculation.draft import CHUNK, LANES, DraftModel
from logitry.engine.speculation.proposal import Proposer
from logitry.engine.speculation.proposers import ForcedTokens, SeenBefore
from logitry.engine.speculation.speculator import Speculator
from logitry.engine.speculation.suffixes import EarlierOutputs
from logitry.engine.speculation.throttle import Throttle
from logitry.models import Checkpoint, open_checkpoint
from logitry.text.tokenizers.tokenizer import Tokenizer
from logitry.text.vocabulary import Vocabulary

_MOST_DRAFTED_TOKENS = 8192  # in a prompt and its output


def make_speculator(options: EngineOptions, draft: DraftModel | None) -> Speculator | None:
    if options.speculation == "off":
        return None
    earlier = EarlierOutputs() if options.enable_prefix_caching else None  # either shows in the timing of others
    proposers: list[Proposer] = [ForcedTokens(), SeenBefore(earlier)]
    return Speculator([*proposers, draft] if draft else proposers, Throttle())


def load_draft(options: EngineOptions, target: Checkpoint, vocabulary: Vocabulary, length: int) -> DraftModel | None:
    if options.draft_model is None:
        return None
    if options.speculation == "off":
        logging.getLogger("logitry").warning("draft_model is not loaded, since speculation is off")
        return None
    if target.decoder_tokens:
        raise InvalidRequest("draft_model is for decoder-only models, and this one has an encoder", "draft_model")
    dummy, impl = options.load_format == "dummy", options.model_impl
    checkpoint = open_checkpoint(options.draft_model, dummy=dummy, model_impl=impl, tokenizer=options.tokenizer)
    if checkpoint.readout:
        raise InvalidRequest("draft_model must generate text, and this one does not", "draft_model")
    if checkpoint.decoder_tokens or checkpoint.model.cache_sizes(length).recurrent:
        raise InvalidRequest("draft_model may have neither an encoder nor recurrent layers", "draft_model")
    own = Tokenizer(checkpoint).vocabulary
    pairs = enumerate(zip(own.visible_pieces, vocabulary.visible_pieces, strict=False))
    if (token := next((token for token, (a, b) in pairs if a and b and a != b), None)) is not None:
        message = f"draft_model has another tokenizer: its token {token} is {own.pieces[token]!r}, not "
        raise InvalidRequest(f"{message}{vocabulary.pieces[token]!r}", "draft_model")
    length = min(length, checkpoint.model.max_positions, _MOST_DRAFTED_TOKENS)
    options = replace(options, kv_cache_tokens=LANES * length, max_num_seqs=LANES, max_num_batched_tokens=LANES * CHUNK)
    refuse_unless_it_fits(checkpoint.model, options)
    known = own.known.copy()
    known[vocabulary.size :] = False  # so that it proposes nothing that the target lacks
    return DraftModel(load_backend(ModelSetup(*checkpoint.fetch_weights(), length, known), options), own.size)
