"""OpenVINO GenAI's continuous-batching pipeline."""

import json
import os

import numpy as np
import openvino
import openvino_genai as genai

from ...workloads import SCHEMA, TEMPERATURE, TOP_P, Workload
from . import Answer, Job, Setup


def generation_config(work: Workload) -> genai.GenerationConfig:
    config = genai.GenerationConfig(
        max_new_tokens=work.new_tokens, num_beams=work.beam_width, num_return_sequences=work.n, ignore_eos=not work.json
    )
    if work.sampled:
        config.do_sample, config.temperature, config.top_p = True, TEMPERATURE, TOP_P
    if work.json:
        config.structured_output_config = genai.StructuredOutputConfig(json_schema=json.dumps(SCHEMA))
    return config


class Engine:
    def __init__(self, setup: Setup) -> None:
        scheduler = genai.SchedulerConfig()
        scheduler.max_num_batched_tokens = int(os.environ.get("X_BT", 512))
        scheduler.cache_size = int(os.environ.get("X_CS", 0))
        scheduler.enable_prefix_caching = False
        properties = {"INFERENCE_NUM_THREADS": setup.threads} | json.loads(os.environ.get("X_P", "{}"))
        self.pipeline = genai.ContinuousBatchingPipeline(setup.model, scheduler, "CPU", properties)
        arithmetic = openvino.Core().get_property("CPU", "INFERENCE_PRECISION_HINT").get_type_name()
        self.version = genai.__version__
        self.settings = f"{setup.dtype} weights, {arithmetic} arithmetic, continuous batching"

    def generate(self, job: Job) -> Answer:
        prompts = [openvino.Tensor(np.array([prompt], np.int64)) for prompt in job.prompts]
        results = self.pipeline.generate(prompts, [generation_config(job.workload)] * len(prompts))
        return Answer([ids for result in results for ids in result.m_generation_ids])
