"""OpenVINO GenAI's continuous-batching pipeline."""

import json
import math
import os

import numpy as np
import openvino
import openvino_genai as genai

from ...common.workloads import SCHEMA, TEMPERATURE, TOP_P, Workload
from . import Answer, Job, Setup

BLOCK_TOKENS = 32
NO_TOKEN = 2**31 - 1


def generation_config(work: Workload) -> genai.GenerationConfig:
    config = genai.GenerationConfig(
        max_new_tokens=work.new_tokens, num_beams=work.beam_width, num_return_sequences=work.n, ignore_eos=not work.json
    )
    if work.beam_width > 1:  # its beams end at a stop token in spite of `ignore_eos`
        config.eos_token_id, config.stop_token_ids = NO_TOKEN, {NO_TOKEN}
    if work.sampled:
        config.do_sample, config.temperature, config.top_p = True, TEMPERATURE, TOP_P
    if work.json:
        config.structured_output_config = genai.StructuredOutputConfig(json_schema=json.dumps(SCHEMA))
    return config


class Engine:
    def __init__(self, setup: Setup) -> None:
        scheduler = genai.SchedulerConfig()
        scheduler.max_num_batched_tokens = 2048
        scheduler.enable_prefix_caching = False
        # Reserved ahead, so that the cache never grows during a run.
        scheduler.num_kv_blocks = max(
            work.rows * math.ceil(work.context / BLOCK_TOKENS + 2) for work in setup.workloads
        )
        properties = {"INFERENCE_NUM_THREADS": setup.threads}
        arithmetic = openvino.Core().get_property("CPU", "INFERENCE_PRECISION_HINT").get_type_name()
        if os.environ.get("ONEDNN_MAX_CPU_ISA") == "AVX2":  # it would still ask oneDNN for bfloat16
            properties["INFERENCE_PRECISION_HINT"] = arithmetic = "f32"
        if group := os.environ.get("OPENVINO_GROUP"):  # integer products, and not weights widened to bfloat16
            properties |= {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": int(group)}
            arithmetic = "int8"
        self.speculates = setup.speculates
        properties |= {"prompt_lookup": True} if setup.speculates else {}
        self.pipeline = genai.ContinuousBatchingPipeline(setup.model, scheduler, "CPU", properties)
        self.version = genai.__version__
        self.settings = f"{setup.dtype} weights, {arithmetic} arithmetic, continuous batching"

    def generate(self, job: Job) -> Answer:
        prompts = [openvino.Tensor(np.array([prompt], np.int64)) for prompt in job.prompts]
        config = generation_config(job.workload)
        if self.speculates:
            config.num_assistant_tokens, config.max_ngram_size = 10, 3
        results = self.pipeline.generate(prompts, [config] * len(prompts))
        return Answer([ids for result in results for ids in result.m_generation_ids])
