# A Ray Serve config: `serve run examples/serve_config.yaml`, or the serveConfigV2 of a KubeRay RayService.
http_options:
  host: 127.0.0.1  # in a pod, 0.0.0.0
  port: 8000

applications:
  - name: logitry
    import_path: logitry.cluster:build_app
    args:  # the model, and the options of `logitry serve`
      model: HuggingFaceTB/SmolLM2-135M-Instruct
      max_model_len: 512
    deployments:
      - name: Engine
        ray_actor_options:
          num_cpus: 1  # the engine's threads; add `num_gpus: 1` for a GPU
        autoscaling_config:
          min_replicas: 1
          max_replicas: 2
          target_ongoing_requests: 32
