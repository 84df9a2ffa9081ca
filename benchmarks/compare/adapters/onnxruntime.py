"""ONNX Runtime GenAI's Generator, with a batch of prompts of one length."""

import json

import numpy as np
import onnxruntime_genai as genai

from . import Answer, Job, Setup


class Engine:
    def __init__(self, setup: Setup) -> None:
        config = genai.Config(setup.model)
        config.overlay(json.dumps({"model": {"decoder": {"session_options": {"intra_op_num_threads": setup.threads}}}}))
        self.model = genai.Model(config)
        self.version = genai.__version__
        self.settings = f"{setup.dtype} weights in blocks of 32, int8 arithmetic"

    def generate(self, job: Job) -> Answer:
        work, length = job.workload, len(job.prompts[0])
        params, total = genai.GeneratorParams(self.model), length + work.new_tokens
        params.set_search_options(
            batch_size=len(job.prompts),
            min_length=total,
            max_length=total,
            num_beams=work.beam_width,
            do_sample=False,
            past_present_share_buffer=work.beam_width == 1,
        )
        generator = genai.Generator(self.model, params)
        generator.append_tokens(np.array(job.prompts, np.int32))
        while not generator.is_done():
            generator.generate_next_token()
        return Answer([generator.get_sequence(row)[length:].tolist() for row in range(len(job.prompts))])
