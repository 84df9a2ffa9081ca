"""llama.cpp through its C interface, batched as its own server batches. The `Llama` class runs one row at a time."""

import ctypes
import json
import math
import re
from typing import Any

import llama_cpp as llama
import numpy as np
from llama_cpp.llama_grammar import json_schema_to_gbnf
from llama_cpp.llama_speculative import LlamaPromptLookupDecoding

from ...common.workloads import SCHEMA, TEMPERATURE, TOP_P, Workload
from . import Answer, Job, Setup

BATCH_TOKENS = 2048
Sampler = Context = Any  # pointers into the library
Entry = tuple[int, int, int, bool]  # token, position, sequence, whether its logits are wanted


def chain(*samplers: Sampler) -> Sampler:
    """A sampler that owns `samplers` and applies them in turn."""
    whole = llama.llama_sampler_chain_init(llama.llama_sampler_chain_default_params())
    for sampler in samplers:
        llama.llama_sampler_chain_add(whole, sampler)
    return whole


def allows(grammar: Sampler, token: int) -> bool:
    candidate = llama.llama_token_data(token, 1.0, 0.0)
    llama.llama_sampler_apply(grammar, llama.llama_token_data_array(ctypes.pointer(candidate), 1, -1, False))
    return candidate.logit != -math.inf


def schema_grammar() -> str:
    """The bindings' converter is looser than the schema, so these rules are as llama.cpp's own converter has them."""
    text = json_schema_to_gbnf(json.dumps(SCHEMA), SCHEMA["required"])
    for name, digits in {"age": '[0-9] | [1-9] [0-9] | "1" [01] [0-9] | "120"', "rating": '[1-9] | "10"'}.items():
        text = re.sub(rf"(?m)^({name}-kv ::= .*) integer$", rf"\1 ({digits}) space", text)
    return text.replace(r'char ::= [^"\\]', r'char ::= [^"\\\x7F\x00-\x1F]')


class Engine:
    def __init__(self, setup: Setup) -> None:
        llama.llama_backend_init()
        path = f"{setup.model}/model.gguf".encode()
        self.model = llama.llama_model_load_from_file(path, llama.llama_model_default_params())
        self.vocab = llama.llama_model_get_vocab(self.model)
        self.contexts = {work.name: self._context(work, setup.threads) for work in setup.workloads}
        self.batch = llama.llama_batch_init(BATCH_TOKENS, 0, 1)
        self.lookup = LlamaPromptLookupDecoding(max_ngram_size=3, num_pred_tokens=10) if setup.speculates else None
        extensions = re.findall(r"(AVX\w*|AMX\w*|NEON|SVE) = 1", llama.llama_print_system_info().decode())
        self.version = f"llama-cpp-python {llama.__version__}"
        self.settings = f"{setup.dtype} weights, float16 KV, flash attention, compiled for {' '.join(extensions)}"

    def _context(self, work: Workload, threads: int) -> Context:
        params = llama.llama_context_default_params()
        params.n_seq_max = work.rows
        params.kv_unified = work.n > 1  # samples share their prompt's KV; otherwise a cache for each row is faster
        params.n_ctx = work.prompts * (work.prompt_tokens + work.n * work.new_tokens)
        params.n_batch = BATCH_TOKENS
        params.n_threads = params.n_threads_batch = threads
        return llama.llama_init_from_model(self.model, params)

    def _sampler(self, job: Job) -> Sampler:
        if not job.workload.sampled:
            return chain(llama.llama_sampler_init_greedy())
        shaping = []
        if job.bias:
            bias = job.bias | {llama.llama_vocab_eos(self.vocab): -math.inf}  # it has no min_tokens
            entries = (llama.llama_logit_bias * len(bias))(*bias.items())
            size = llama.llama_vocab_n_tokens(self.vocab)
            shaping = [llama.llama_sampler_init_logit_bias(size, len(bias), entries)]
        return chain(
            *shaping,
            llama.llama_sampler_init_temp(TEMPERATURE),
            llama.llama_sampler_init_top_p(TOP_P, 1),
            llama.llama_sampler_init_dist(llama.LLAMA_DEFAULT_SEED),
        )

    def _decode(self, context: Context, entries: list[Entry]) -> None:
        batch = self.batch
        for start in range(0, len(entries), BATCH_TOKENS):
            chunk = entries[start : start + BATCH_TOKENS]
            batch.n_tokens = len(chunk)
            for i, entry in enumerate(chunk):
                batch.token[i], batch.pos[i], batch.seq_id[i][0], batch.logits[i] = entry
                batch.n_seq_id[i] = 1
            if status := llama.llama_decode(context, batch):
                raise RuntimeError(f"llama_decode returned {status}")

    def _prefill(self, context: Context, job: Job) -> None:
        """Read each prompt once and share it among its rows. The last token is left for the first step."""
        memory, n = llama.llama_get_memory(context), job.workload.n
        llama.llama_memory_clear(memory, False)
        self._decode(
            context,
            [(token, at, i * n, False) for i, prompt in enumerate(job.prompts) for at, token in enumerate(prompt[:-1])],
        )
        for row in range(len(job.prompts) * n):
            if row % n:
                llama.llama_memory_seq_cp(memory, row - row % n, row, -1, -1)

    def _grammars(self, rows: int) -> list[Sampler]:
        text = schema_grammar().encode()
        return [
            chain(llama.llama_sampler_init_grammar(self.vocab, text, b"root"), llama.llama_sampler_init_greedy())
            for _ in range(rows)
        ]

    def _constrain(self, grammar: Sampler, token: int, context: Context, i: int) -> int:
        """Masking the whole vocabulary is slow, so like its server, do that only when the free choice is illegal."""
        if not allows(llama.llama_sampler_chain_get(grammar, 0), token):
            return llama.llama_sampler_sample(grammar, context, i)
        llama.llama_sampler_accept(grammar, token)
        return token

    def _speculate(self, context: Context, sampler: Sampler, sequence: list[int], length: int) -> None:
        """Extend the only row to `length` tokens, as its `lookup` example does."""
        while len(sequence) < length:
            guesses = self.lookup(np.array(sequence, np.intc)).tolist()[: length - len(sequence) - 1]
            tokens = enumerate([sequence[-1], *guesses], len(sequence) - 1)
            self._decode(context, [(token, at, 0, True) for at, token in tokens])
            for i, guess in enumerate([*guesses, None]):
                sequence.append(llama.llama_sampler_sample(sampler, context, i))
                if sequence[-1] != guess:
                    break
            llama.llama_memory_seq_rm(llama.llama_get_memory(context), 0, len(sequence) - 1, -1)

    def generate(self, job: Job) -> Answer:
        work, context = job.workload, self.contexts[job.workload.name]
        prompts = [prompt for prompt in job.prompts for _ in range(work.n)]
        sequences = [list(prompt) for prompt in prompts]
        sampler = self._sampler(job)
        grammars = self._grammars(len(prompts)) if work.json else []
        self._prefill(context, job)
        live = list(range(len(prompts)))
        if self.lookup:
            self._speculate(context, sampler, sequences[0], len(prompts[0]) + work.new_tokens)
        for _ in range(0 if self.lookup else work.new_tokens):
            self._decode(context, [(sequences[row][-1], len(sequences[row]) - 1, row, True) for row in live])
            for i, row in enumerate(live):
                token = llama.llama_sampler_sample(sampler, context, i)
                sequences[row].append(self._constrain(grammars[row], token, context, i) if grammars else token)
            if grammars:
                live = [row for row in live if not llama.llama_vocab_is_eog(self.vocab, sequences[row][-1])]
        for used in (sampler, *grammars):
            llama.llama_sampler_free(used)
        return Answer([sequence[len(prompt) :] for prompt, sequence in zip(prompts, sequences, strict=True)])
