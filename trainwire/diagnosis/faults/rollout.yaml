# Rollout engines and workers, the weights that are sent to them, and the silent faults that rollouts show.
faults:
  - id: rollout-engine-failure
    title: The rollout engine does not start, cannot be reached, or died
    category: distributed
    leads_to: [ray-actor-died, sampler-timeout, collective-timeout, training-hang, network-failure]
    symptoms:
      - name: rollout-server-unreachable
        weight: 0.88
        patterns:
          - 'The vLLM server can.t be reached'
          - 'Timed out after \S+ waiting for vLLM server'
          - 'Timed out waiting for (new )?engine core processes'
          - 'Timed out waiting for engines to send'
          - 'Server failed to (become healthy|start within)'
          - 'Initialization failed\. warmup error'
          - '(Error|Exception): .*(vLLM|SGLang|inference|rollout|generation) (server|engine)s? .{0,30}(failed to (start|launch)|not (ready|reachable|running|responding|healthy)|unreachable|did not start)'
        also: {network-failure: 0.4}
        examples: ["ConnectionError: The vLLM server can't be reached at http://0.0.0.0:8000 after 240.0 seconds."]
      - name: rollout-server-awaited
        weight: 0.6
        warning: true
        repeats: 3
        patterns: ['Server is not up yet\. Retrying', 'Health check failed\. Server couldn.t get a response']
        also: {training-hang: 0.4}
        examples: ['INFO - Server is not up yet. Retrying in 5.0 seconds...']
      - name: rollout-engine-stalled
        weight: 0.74
        consequence: true
        patterns: ['RPC call to \w+ timed out', 'Engine iteration timed out', 'Watchdog timeout \(self\.watchdog_timeout']
        also: {training-hang: 0.5}
        examples: ['TimeoutError: RPC call to execute_model timed out.']
      - name: rollout-engine-died
        weight: 0.6
        consequence: true
        patterns:
          - 'pool\w* memory leak detected'
          - 'EngineDeadError'
          - 'Engine core initialization failed'
          - 'Engine process failed to start'
          - 'Engine core proc\w* \S+ died unexpectedly'
          - 'Worker proc \S+ died unexpectedly'
          - 'WorkerProc initialization failed'
          - 'Background loop (has errored already|is stopped)'
          - 'Received sigquit from a child process'
          - 'Rank \d+ scheduler (is dead|died)'
          - 'Server process terminated unexpectedly'
        examples: ['vllm.v1.engine.exceptions.EngineDeadError: EngineCore encountered an issue.']
      - name: rollout-request-failed
        weight: 0.66
        consequence: true
        patterns: ['Connect\w*Error', 'Connection (refused|reset|aborted)', 'Disconnected', 'Request failed', 'Failed after \d+ retries', 'Server Error', 'Service Unavailable', 'Bad Gateway', 'ClientResponseError']
        frames: ['(vllm|sglang)\w*(client|remote|server|engine|rollout)\w*\.py in ', '(remote_inf_engine|http_server_engine|inference_engine_client)\.py in ']
        also: {network-failure: 0.4}
        examples: ['Exception: Request failed: 500, Internal Server Error']
      - name: rollout-endpoint-failed
        weight: 0.6
        consequence: true
        patterns: ['(Server Error|Max retries exceeded|Service Unavailable|Bad Gateway).{0,60}url\W.{0,60}/(generate|health_generate|get_world_size|v1/completions)']
        examples: ['requests.exceptions.HTTPError: 503 Server Error: Service Unavailable for url: http://10.0.3.4:30000/generate']
      - name: engine-sleep-mode-refused
        weight: 0.88
        patterns:
          - 'Expandable segments are not compatible with memory pool'
          - 'Sleep mode (can only be used for one instance|is not supported)'
          - 'EngineSleepingError'
          - 'CUDA Error: invalid argument at \S*cumem_allocator'
          - 'TorchMemorySaver is disabled .*expandable_segments'
        examples: ['AssertionError: Expandable segments are not compatible with memory pool.']
      - name: failed-in-rollout-engine
        weight: 0.5
        fallback: true
        frames: ['(vllm(_ascend)?/(v1|engine|executor|worker|core|device_allocator|distributed|attention)|sglang/srt)/\S+ in \S+\z']
      - name: failed-awaiting-rollout-server
        weight: 0.58
        fallback: true
        frames: ['(vllm|sglang|rollout|inference)\w*(\.py|/\S+) in _?(wait_(for|until)_\w*(server|ready|healthy)\w*|(launch|start|check)_server\w*|health_check)\z']
      # Above `rollout-engine-died`, which the parent process then reports.
      - name: raised-in-engine-core
        weight: 0.62
        fallback: true
        patterns: ['\(EngineCore\w* pid=\d+\).* (Assertion|Runtime|Value|NotImplemented)Error: ']
        examples: ['(EngineCore_0 pid=7) ERROR 01-02 03:04:05 [core.py:7] AssertionError: the pool is closed']
    answers:
      - match: ['can''t be reached at (?P<address>\S+)']
        fix: Start the vLLM server first (`trl vllm-serve --model MODEL`, or `vllm serve` in recent TRL) and point `vllm_server_base_url` at it, not {address} unless it is there. To need no server, set `vllm_mode="colocate"`.
        example: "ConnectionError: The vLLM server can't be reached at http://0.0.0.0:8000 after 240.0 seconds."
      - match: ['Server is not up yet']
        summary: the trainer is waiting for a vLLM server that does not answer
        fix: Start the server first (`trl vllm-serve --model MODEL`, or `vllm serve` in recent TRL), set `vllm_server_host` and `vllm_server_port` to it, and add that host to `no_proxy`. To need no server, set `vllm_mode="colocate"`.
        example: |
          INFO - Server is not up yet. Retrying in 2.0 seconds...
          INFO - Server is not up yet. Retrying in 2.0 seconds...
          INFO - Server is not up yet. Retrying in 2.0 seconds...
      - match: ['RPC call to (?P<call>\w+) timed out']
        summary: a vLLM worker did not answer `{call}`, so the engine stopped
        fix: Start vLLM with `enforce_eager=True` and `disable_custom_all_reduce=True`, which rule out the usual hangs. If a step is only slow, raise `VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS`.
        example: 'TimeoutError: RPC call to execute_model timed out.'
      - match: ['Engine iteration timed out']
        fix: Set `disable_custom_all_reduce=True`. If a step is only slow, raise `VLLM_ENGINE_ITERATION_TIMEOUT_S`, which the releases with this message read.
        example: 'TimeoutError: Engine iteration timed out.'
      - match: ['Watchdog timeout']
        fix: Start SGLang with `--disable-decode-cuda-graph` (`--disable-cuda-graph` before 1.0) to rule out a hang there. If a step is only slow, raise `--watchdog-timeout`.
        example: 'RuntimeError: Watchdog timeout (self.watchdog_timeout=300)'
      - match: ['waiting for (new )?engine core processes']
        fix: Raise `VLLM_ENGINE_READY_TIMEOUT_S`, or put the weights on a faster disk.
        example: 'TimeoutError: Timed out waiting for engine core processes to start.'
      - match: ['expandable.segments']
        fix: "Remove `expandable_segments:True` from `PYTORCH_CUDA_ALLOC_CONF`: the engine's sleep mode cannot use it."
        example: 'AssertionError: Expandable segments are not compatible with memory pool.'
      - symptoms: [rollout-request-failed]
        frames: ['(?P<engine>vllm|sglang)\w*\.py in ']
        summary: a request to the {engine} server failed
        example: |
          Traceback (most recent call last):
            File "site-packages/trl/generation/vllm_client.py", line 8, in generate
          Exception: Request failed: 500, Internal Server Error
      - symptoms: [rollout-request-failed, rollout-endpoint-failed]
        summary: a request to the rollout server failed
        fix: "Read the server's own log at this time: it has usually crashed or run out of memory. If it is up, check its host and port, and add the host to `no_proxy`."
        example: |
          Traceback (most recent call last):
            File "site-packages/areal/core/remote_inf_engine.py", line 8, in generate
          Exception: Request failed: 500, Internal Server Error
      - symptoms: [raised-in-engine-core]
        unless: ['[.,;:] +(please |you (can|should|must|need to) )?(set|use|remove|pass|disable|enable|try|consider|upgrade|install)\b']
        summary: vLLM's engine process raised this error
        fix: Install the vllm release that your trainer's requirements name. If you have it, remove the engine option or environment variable that the message is about.
        example: |
          (EngineCore_0 pid=7) ERROR 01-02 03:04:05 [core.py:7] AssertionError: the pool is closed
          RuntimeError: Engine core initialization failed. See root cause above.
      - symptoms: [rollout-engine-died, failed-in-rollout-engine]
        when: [verl]
        fix: Read the first traceback of the engine's own process, above this one. If it shows none, check the engine's version against verl's requirements, and set `actor_rollout_ref.rollout.enforce_eager=True`.
        example: |
          Traceback (most recent call last):
            File "site-packages/verl/trainer/main_ppo.py", line 8, in run
          RuntimeError: Engine core initialization failed. See root cause above.
      - symptoms: [rollout-engine-died, failed-in-rollout-engine]
        fix: Read the first traceback of the engine's own process, above this one. If it shows none, look for an out-of-memory kill in `dmesg -T`, and start the engine with `enforce_eager=True` and a lower `gpu_memory_utilization`.
        example: 'RuntimeError: Engine core initialization failed. See root cause above.'
    root_causes:
      - The engine's own process raised an error or was killed, and the trainer saw only that it was gone.
      - The server was never started, is still loading, or listens on another host or port.
      - One of the engine's workers hangs in a collective, a compilation or a CUDA graph.
    checks:
      - Find the first traceback of the engine's own process, which is marked `EngineCore`, `Worker` or `Scheduler`.
      - Start the engine alone with the same model and settings, and request `/health` from the trainer's node.
    actions:
      - name: run-engine-eagerly
        kind: config
        risk: low
        text: Read the engine's own first error in its log. If it shows none, start it with `--enforce-eager`, or SGLang without CUDA graphs.
        frameworks:
          verl: Read the engine's own first error in its log. If it shows none, set `actor_rollout_ref.rollout.enforce_eager=True`.
    sources:
      - https://docs.vllm.ai/en/latest/usage/troubleshooting.html
      - https://github.com/huggingface/trl/blob/main/trl/generation/vllm_client.py

  - id: weight-sync-failure
    title: New weights cannot reach the rollout engine
    category: distributed
    leads_to: [collective-timeout, ray-actor-died, training-hang, rollout-engine-failure]
    symptoms:
      - name: weight-update-refused
        weight: 0.93
        patterns:
          - 'client socket has (timed out|failed).{0,80}\b51216\b'
          - 'is too large to fit in the bucket'
          - 'Weight update group (already|not) initialized'
          - 'Communicator not initialized\. Call .init_communicator'
          - 'has no weight-transfer engine'
          - 'which TRL uses to synchronize weights'
          - 'Failed to update parameter online'
          - '(failed to update|unable to update|cannot update|could not update|failed to sync\w*|unable to sync\w*|failed to broadcast|failed to transfer) (the )?(model |policy )?weights'
          - '(weight update|weights update|weight sync(hroni[sz]ation)?|weights sync|weight transfer|weight broadcast|weight refit) (has )?(failed|timed out)'
          - 'Updating weights for the generation policy failed'
          - 'Failed to initialize custom process group'
          - 'Error in \w*\.?update_weights'
          - 'start_weight_update must be called before'
          - 'Error executing method .?(update_weight|init_weight_update|init_communicator)'
          - 'pidfd_getfd'
          - 'does not support the pidfd_open syscall'
          - 'Invalid device_uuid='
          - 'flush (has )?failed after updating weights'
          - 'IPC handle not found for'
          - '(Error|Exception|failed).{0,40}Failed to refit'
          - 'for url:? \S+/(update_weights?\w*|update_named_param|init_communicator|init_weights?_update_group|init_weight_transfer\w*)'
        examples:
          - 'AssertionError: Weight model.embed_tokens.weight(torch.Size([151936, 8192]), torch.float32) is too large to fit in the bucket.'
          - 'RuntimeError: Weight update group already initialized. Call close_communicator first.'
      - name: failed-sending-weights
        weight: 0.66
        frames: &weight-sync-frames
          - ' in _?(update_weights_from_\w+|sync_model_weights|update_named_param|update_model_params|init_communicator|init_weights?_update_group|init_weight_transfer\w*)$'
          - '(vllm|sglang|verl|openrlhf|slime|nemo_rl|areal|skyrl|trl/|swift/).* in _?(update_weights?\w*|update_params|sync_weights|sync_rollout_weights)$'
          - ' in _?(move_model_to_vllm|sync_fsdp\d?_params_to_vllm|broadcast_to_vllm|broadcast_to_inference_engines|broadcast_param|refit_policy_generation|stream_weights\w*|send_weights|receive_weights)$'
          - '(dtensor|megatron|hf)_weight_loaders?\.py'
          - 'sharding_manager/\w+\.py in __enter__$'
          - '(verl|slime|miles|areal|skyrl\w*|nemo_rl|prime_rl|vllm|sglang)/(\S*/)?(update_weight\w*|weight_sync\w*|weight_transfer|checkpoint_engine|megatron_to_hf)(/|\.py)'
          - '\bin _?(broadcast_weights|update_bucket_weights\w*|sync_weights_to_\w+|sync_rollout_weights|load_weights_from_\w*(ipc|trainer)|update_vllm\w*|update_policy_weights_?|refit_engine)$'
          - 'in (rollout_mode|wake_up)\n(.*\n)*.* in (load_weights|weight_loader)$'
          - '\bin _?(load_lora_adapter_from_tensors|get_per_tensor_param|per_tensor_generator|collect_lora_params|prepare_refit_info)$'
      - name: weights-do-not-fit-engine
        weight: 0.98
        patterns: ['KeyError', 'AssertionError', 'size of tensor', 'Error: .*shape', 'size mismatch', 'no module or parameter named', 'exceeds dimension size', 'NCCL error', 'invalid resource handle']
        frames: *weight-sync-frames
        unless: ['out of memory', 'Duplicate GPU', 'same CUDA device']
        also: {shape-mismatch: 0.3, checkpoint-mismatch: 0.3}
        examples: ["KeyError: 'base_model.model.layers.0.self_attn.qkv_proj.weight'"]
      - name: weight-update-named-in-error
        weight: 0.62
        patterns:
          - '(Error|Exception): .*(weight update|weight sync|weight-transfer|weight transfer|weight broadcast|weights update)'
          - '(Error|Exception):? .*(updating (the |model )*weights|syncing weights|synchronizing weights|broadcasting weights|transferring weights)'
          - '(Error|Exception): .*(\bupdate_weights?\b|\bsync_weights\b|_weight_update\b|during refit|refit failed)'
          - '(Error|Exception): .*(flushing cache|cache flush failed|flush_cache)'
        unless: ['out of memory', '[_ /]error: -?\d']
        examples: ['RuntimeError: NCCL weight transfer not initialized.', 'TimeoutError: Server cache flush failed within timeout period']
      - name: shared-gpu-tensor-not-opened
        weight: 0.55
        frames: [' in _?rebuild_cuda_tensor\w*$']
    answers:
      - match: ['client socket.*\b51216\b']
        fix: Restart the vLLM server, set `vllm_server_host` to its real address, and open `vllm_group_port` (51216) between it and the trainer.
        example: 'torch.distributed.DistNetworkError: The client socket has timed out after 300s while trying to connect to (0.0.0.0, 51216).'
      - match: ['Weight (?P<name>[\w.]+)\(.*too large to fit in the bucket']
        fix: Raise `actor_rollout_ref.rollout.checkpoint_engine.update_weights_bucket_megabytes` above the size of `{name}`, for example to 6144.
        example: 'AssertionError: Weight model.embed_tokens.weight(torch.Size([151936, 8192]), torch.float32) is too large to fit in the bucket.'
      - match: ['group already initialized']
        fix: 'Restart the vLLM server: it still holds the update group of an earlier run.'
        example: 'RuntimeError: Weight update group already initialized. Call close_communicator first.'
      - match: ['pidfd_']
        fix: Remove `expandable_segments:True` from `PYTORCH_CUDA_ALLOC_CONF`, or start the container with `--cap-add=SYS_PTRACE`.
        example: 'RuntimeError: pidfd_getfd: Operation not permitted'
      - match: ['(KeyError: |parameter named )''(?P<name>[^'']*(base_model|base_layer|lora_)[^'']*)''']
        fix: Merge the LoRA adapter before sending weights, and strip PEFT's prefixes from names such as `{name}`. In verl, set `actor_rollout_ref.rollout.load_format=safetensors`.
        example: |
          Traceback (most recent call last):
            File "site-packages/trl/trainer/grpo_trainer.py", line 8, in _move_model_to_vllm
          KeyError: 'base_model.model.layers.0.mlp.up_proj.weight'
      - match: ['(KeyError: |parameter named )''(?P<name>[^'']+)''']
        summary: the engine's model has no parameter `{name}`
        fix: "Serve the same model as the trainer, and install the vLLM (or SGLang) and Transformers versions that the trainer's release pins: they must name this model's parameters alike."
        example: |
          Traceback (most recent call last):
            File "site-packages/trl/trainer/grpo_trainer.py", line 8, in _move_model_to_vllm
          KeyError: 'language_model.layers.0.mlp.up_proj.weight'
      - match: ['NCCL error']
        fix: Put the trainer and the engine on different GPUs, with the same NCCL version and `NCCL_CUMEM_ENABLE=0` on both. If it persists, try `NCCL_P2P_DISABLE=1`, and read the first warning under `NCCL_DEBUG=INFO`.
        example: |
          Traceback (most recent call last):
            File "site-packages/trl/generation/vllm_client.py", line 8, in init_communicator
          RuntimeError: NCCL error: unhandled cuda error
    root_causes:
      - Parameter names or shapes differ between the trainer and the engine, as with LoRA, fused layers or another model.
      - The engine's version is not one that the trainer supports.
      - The update group was left open by an earlier run, or cannot connect.
      - CUDA IPC is not allowed between the two processes.
    checks:
      - Check that both sides load the same model, and compare their parameter names.
      - Read the engine's own log at the time of the update.
      - Compare the engine's version with the range that the trainer declares.
    actions:
      - name: restart-rollout-engine
        kind: operation
        risk: low
        text: Restart the engine with the trainer's model, in a version that the trainer supports.
      - name: change-weight-transport
        kind: config
        risk: medium
        text: Merge adapters before sending, and give both sides the same `NCCL_CUMEM_ENABLE`. With CUDA IPC, turn `expandable_segments` off.
        frameworks:
          trl: Check that `vllm_group_port` is open between trainer and server, or use `vllm_mode="colocate"`.
          verl: Raise `actor_rollout_ref.rollout.checkpoint_engine.update_weights_bucket_megabytes` above the largest tensor. With LoRA, set `rollout.load_format=safetensors`.
    sources: [https://github.com/huggingface/trl/blob/main/trl/generation/vllm_client.py]

  - id: sampler-timeout
    title: Rollout workers return no samples in time
    category: distributed
    leads_to: [training-hang]
    symptoms:
      - name: no-samples-returned
        weight: 0.85
        warning: true
        patterns:
          - 'No samples returned from remote workers'
          - 'No data (available )?(in|from) (the )?sampl\w+ .{0,30}(timeout|seconds)'
          - 'on your remote evaluation worker\(s\) resulted in a timeout'
        examples: ['WARNING rollout_ops.py:121 -- No samples returned from remote workers. If you have a slow environment or model, consider increasing the `sample_timeout_s`']
      - name: sampling-timed-out
        weight: 0.62
        patterns:
          - '(Error|Exception): .*(rollout|sampl(er|ing)|env.?runner|collector).{0,50}timed out'
          - '(Error|Exception): .*timed out.{0,50}(rollout|samples|env.?runner|trajector)'
          - 'The call to .(step|reset)_wait. has timed out'
          - 'Failed to gather all collector output within'
          - 'TimeoutError: .*(rollout|generation|sampl)'
          - 'RayTaskError\(TimeoutError\): ray::\w*(Rollout|Sampler|EnvRunner|AgentLoop)'
        also: {training-hang: 0.35, env-worker-crash: 0.3}
        unless: ['RPC call to']
        examples: ['multiprocessing.context.TimeoutError: The call to `step_wait` has timed out after 60 second(s).']
      - name: sampler-wait-expired
        weight: 0.62
        patterns: ['TimeoutError', 'ReadTimeout', 'TimeoutException', 'queue\.Empty']
        frames:
          - 'rollout_ops\.py'
          - 'rllib/.*(sampler|env_runner|learner_thread|minibatch_buffer)'
          - ' in (sample|collect_rollouts?|generate_rollout\w*|generate_sequences|step_wait|synchronous_parallel_sample)$'
          - '/(rollout|agent_loop|collectors?|samplers?)/|(rollout|sampler|collector|agent_loop|vllm_client|remote_inf_engine)\w*\.py in'
          - '\bin _?(pull_batch_from_queue|generate|agenerate|a?run_episode|rollout\w*|collect\w*|get_samples?|obtain_samples)$'
        examples: ['ray.exceptions.GetTimeoutError: Get timed out: some object(s) not ready.']
      - name: rollouts-time-out-repeatedly
        weight: 0.58
        warning: true
        repeats: 3
        patterns:
          - '(rollout|trajectory|generation request|env.?runner)\S* .{0,50}timed out after'
          - 'Timeout (while )?waiting for (rollout|trajector|samples|generation|inference)'
          - 'Inference worker \S+ is (not responding|too slow)'
        examples: ['WARNING Rollout 17 timed out after 300 seconds']
      - name: episode-never-ends
        weight: 0.55
        warning: true
        patterns: ['env steps are buffered in the sampler']
        examples: ['WARNING More than 8000 observations for 8000 env steps are buffered in the sampler.']
    answers:
      - match: ['No samples returned from remote workers']
        fix: Raise `sample_timeout_s` or lower `rollout_fragment_length` in `config.env_runners()`.
        example: |
          WARNING rollout_ops.py:121 -- No samples returned from remote workers.
      - match: ['Failed to gather all collector output']
        fix: Run the environment in a single-process collector to see where it blocks. If it is only slow, lower `frames_per_batch`.
        example: 'RuntimeError: Failed to gather all collector output within 1000 seconds.'
    root_causes:
      - Collecting one fragment takes longer than the time-out.
      - The job waits for complete episodes, and an episode never ends.
      - The environment blocks on a simulator or a service.
    checks:
      - Time one `step()`, multiply by the fragment's length, and compare with the time-out.
      - See where a worker waits with `py-spy dump --pid PID`.
    actions:
      - name: raise-sample-timeout
        kind: config
        risk: low
        text: Raise the sampling time-out, or collect shorter fragments.
        frameworks:
          rllib: Raise `sample_timeout_s` or lower `rollout_fragment_length` in `config.env_runners()`.
      - name: limit-episode-length
        kind: code
        risk: medium
        text: End long episodes with a `TimeLimit` wrapper.
        frameworks:
          rllib: Set `batch_mode="truncate_episodes"`, or end long episodes with a `TimeLimit` wrapper.
    sources: [https://github.com/ray-project/ray/blob/master/rllib/execution/rollout_ops.py]

  - id: train-inference-mismatch
    title: The trainer and the rollout engine give the same tokens different probabilities
    category: stability
    severity: medium
    leads_to: [reward-collapse, entropy-blowup, entropy-collapse, degenerate-output, length-runaway, not-learning]
    answers:
      - match: ['from the start']
        fix: Sample with `top_p=1.0`, no `top_k` and no repetition penalty, and give the engine the trainer's temperature, precision and tokenizer. Compare the two log-probs on one batch before any update.
        example: |
          step:10 - actor/pg_loss:0.01 - training/rollout_probs_diff_mean:0.05
          step:20 - actor/pg_loss:0.02 - training/rollout_probs_diff_mean:0.05
          step:30 - actor/pg_loss:0.03 - training/rollout_probs_diff_mean:0.05
    root_causes:
      - The engine samples with top-p, top-k, a penalty or a temperature that the trainer's log-probs do not have.
      - The two differ in precision, quantisation, attention kernel or expert routing, and long replies add up the error.
      - The engine's weights are stale, or only some of them were updated.
      - The reply was decoded and tokenised again, so the trainer scores other tokens than were sampled.
    checks:
      - Before any update, score one batch with both, and see at which tokens they differ.
      - See whether the gap grows with the length of the reply, or jumps after a weight update.
    actions:
      - name: correct-rollout-mismatch
        kind: config
        risk: low
        text: Weight each token by the truncated ratio of the two probabilities, check that every weight update reaches the engine, and resume from before the gap grew.
        frameworks:
          trl: Set `vllm_importance_sampling_correction=True`, check that every weight update reaches vLLM, and resume from before the gap grew.
          verl: Set `algorithm.rollout_correction.rollout_is=token` and `+actor_rollout_ref.rollout.engine_kwargs.vllm.disable_cascade_attn=True`, and resume from before the gap grew.
      - name: match-sampling-settings
        kind: config
        risk: low
        text: Sample with `top_p=1.0` and no `top_k`, in the trainer's precision, and train on the engine's own token ids.
    sources:
      - https://github.com/volcengine/verl/blob/main/docs/faq/faq.rst
      - https://github.com/NVIDIA-NeMo/RL/blob/main/docs/adding-new-models.md

  - id: reward-hacking
    title: The reward rises through one term or pattern, and the task's score does not
    category: stability
    severity: medium
    leads_to: [degenerate-output, length-runaway, entropy-collapse, entropy-blowup, reward-collapse, no-learning-signal, reward-function-error]
    answers:
      - match: ['(?P<onset>step \d+), `(?P<term>[^`]+)` supplies .* while `(?P<task>[^`]+)`']
        fix: Pay `{term}` only when `{task}` is earned, or cap it well below the reward for `{task}`, and resume from before {onset}.
        example: |
          {'step': 10, 'reward': 0.5, 'rewards/correct/mean': 0.3, 'rewards/keyword/mean': 0.2}
          {'step': 20, 'reward': 0.5, 'rewards/correct/mean': 0.3, 'rewards/keyword/mean': 0.2}
          {'step': 30, 'reward': 2, 'rewards/correct/mean': 0.2, 'rewards/keyword/mean': 1.8}
          {'step': 40, 'reward': 4, 'rewards/correct/mean': 0.1, 'rewards/keyword/mean': 3.9}
          {'step': 50, 'reward': 5, 'rewards/correct/mean': 0.1, 'rewards/keyword/mean': 4.9}
          {'step': 60, 'reward': 5, 'rewards/correct/mean': 0.1, 'rewards/keyword/mean': 4.9}
      - match: ['(?P<onset>step \d+), the training reward rises .* while the held-out']
        fix: Read the best replies after {onset}. If a pattern earns reward without a right answer, stop paying for it. If they are right, the policy is overfitting, and needs more varied prompts.
        example: |
          step:10 - critic/score/mean:0.30 - val-core/gsm8k/acc/mean@1:0.460 - actor/kl_loss:0.001
          step:20 - critic/score/mean:0.40 - val-core/gsm8k/acc/mean@1:0.420 - actor/kl_loss:0.001
          step:30 - critic/score/mean:0.50 - val-core/gsm8k/acc/mean@1:0.380 - actor/kl_loss:0.001
          step:40 - critic/score/mean:0.60 - val-core/gsm8k/acc/mean@1:0.340 - actor/kl_loss:0.001
          step:50 - critic/score/mean:0.70 - val-core/gsm8k/acc/mean@1:0.300 - actor/kl_loss:0.001
          step:60 - critic/score/mean:0.80 - val-core/gsm8k/acc/mean@1:0.260 - actor/kl_loss:0.001
          step:70 - critic/score/mean:0.90 - val-core/gsm8k/acc/mean@1:0.220 - actor/kl_loss:0.001
    root_causes:
      - A shaping reward pays more than the task, or pays without limit for a word, a tag or length.
      - A reward model or a lenient grader is fooled by a phrase or a form of answer.
      - The training prompts are few, or leak their answers, so the policy learns them by heart.
    checks:
      - Read the best and the worst reply of a few groups, and ask whether you would rank them so.
      - Score a reply that has the pattern and a wrong answer. It should get less than a plain right one.
    actions:
      - name: close-reward-loophole
        kind: code
        risk: medium
        text: Read the replies with the highest reward, change the reward so that what they exploit earns nothing without a right answer, and resume from before it spread.
      - name: limit-kl
        kind: config
        risk: low
        text: Strengthen the KL penalty to the reference model.
        frameworks:
          trl: Raise `beta`.
          verl: Raise `actor_rollout_ref.actor.kl_loss_coef`.
    sources: [https://huggingface.co/docs/trl/grpo_trainer]

  - id: entropy-blowup
    title: The policy's entropy has risen far above its start
    category: stability
    severity: medium
    leads_to: [degenerate-output, length-runaway, reward-collapse, no-learning-signal, not-learning]
    root_causes:
      - The entropy bonus outweighs the advantages, most of all where groups are tied.
      - Updates are too large, or mostly push down on sampled tokens, so probability goes to unlikely ones.
      - The rollout engine's probabilities differ from the trainer's.
      - Continuous actions are clipped, so more noise costs nothing and earns the entropy bonus.
    checks:
      - Read a few replies from after the rise, and look for mixed languages and random tokens.
      - Compare the entropy bonus, which is its coefficient times the entropy, with the policy's loss.
    actions:
      - name: lower-entropy-bonus
        kind: config
        risk: low
        text: Set the entropy bonus to 0, or halve the learning rate if it is 0 already, and resume from before the rise.
        frameworks:
          sb3: Set `ent_coef=0`, and resume from before the rise.
          trl: Set `entropy_coef=0`, or halve `learning_rate` if it is 0 already, and resume from before the rise.
          verl: Set `actor_rollout_ref.actor.entropy_coeff=0`, or halve `actor_rollout_ref.actor.optim.lr` if it is 0 already, and resume from before the rise.
          isaac: In rsl_rl, lower `entropy_coef`, penalise large actions, and resume from before the rise.
    sources: [https://github.com/volcengine/verl/blob/main/docs/algo/entropy.md]

  - id: degenerate-output
    title: Generated text has turned into repetition or gibberish
    category: stability
    severity: medium
    leads_to: [length-runaway, entropy-collapse, reward-collapse, no-learning-signal, not-learning]
    root_causes:
      - The reward does not mind repetition, or pays for it, and nothing holds the policy near its reference.
      - Updates are too large for the model.
      - The rollout engine has wrong or partly updated weights, or another tokenizer or chat template.
    checks:
      - Generate from the checkpoint without the rollout engine. If that text is sound, the engine is at fault.
      - See what reward the examples got, beside the sound replies of their groups.
    actions:
      - name: penalise-degenerate-text
        kind: code
        risk: medium
        text: Give such replies the lowest reward, halve the learning rate, and resume from before they spread. If they were there from the first step, check the engine's weights, chat template and stop token.
      - name: limit-kl
        kind: config
        risk: low
        text: Strengthen the KL penalty to the reference model.
        frameworks:
          trl: Raise `beta`.
          verl: Raise `actor_rollout_ref.actor.kl_loss_coef`.
    sources: [https://huggingface.co/docs/trl/grpo_trainer]

  - id: not-learning
    title: The return has stayed at its starting level
    category: stability
    severity: medium
    root_causes:
      - The learning rate is too low to move the policy, or so high that each update undoes the last.
      - The observation lacks what the decision needs, or is not scaled, or the actions have no effect.
      - The reward does not depend on what the policy does, or is too sparse to be found.
      - The task is slow to start, and needs more steps.
    checks:
      - Compare the return with that of random actions, and with that of a policy that you know is good.
      - See whether the entropy and the KL between updates move at all. If not, the updates are too small.
      - Train on a tiny version of the task, which should be learned within minutes.
    actions:
      - name: check-updates-and-reward
        kind: config
        risk: low
        text: Check that a known good policy or reply scores higher than this one. If it does, try a learning rate 10 times as high if the entropy has not moved, and a tenth if it has.
      - name: normalise-inputs
        kind: config
        risk: low
        text: Normalise observations and returns, and start from settings that are known to work for a similar task.
        frameworks:
          sb3: Wrap the environment in `VecNormalize`, and start from the RL Zoo's settings for a similar task.
          trl: Start from a model that sometimes solves the task, and raise `num_generations`.
          verl: Start from a model that sometimes solves the task, and raise `actor_rollout_ref.rollout.n`.
    sources: [https://stable-baselines3.readthedocs.io/en/master/guide/rl_tips.html]

  - id: reward-function-error
    answers:
      - match: ['no episode could be scored: the reward function `(?P<term>[^`]+)` raised KeyError at (?P<at>.+?:\d+): (?P<key>.*)']
        fix: Correct {at}, where `{term}` asks for {key} on every completion. A row's columns are passed under their own names.
        example: "trainwire.errors.TrainwireError: in 3 batches in a row, no episode could be scored: the reward function `exact` raised KeyError at rewards.py:15: 'answers'"
      - match: ['no episode could be scored: the reward function `(?P<term>[^`]+)` raised \w+ at (?P<at>.+?:\d+)']
        fix: Correct {at}, where `{term}` raises on every completion. If that is for a reply that it cannot parse, return a low score there.
        example: "trainwire.errors.TrainwireError: in 3 batches in a row, no episode could be scored: the reward function `exact` raised TypeError at rewards.py:9: expected string"
      - match: ['function `(?P<term>[^`]+)` has returned None']
        fix: Call `{term}` on one reply that you know is right, and see why it returns None. Its column may be missing from the rows, or its parser may never match.
        example: |
          {'step': 10, 'reward': 0.3, 'rewards/judge/mean': None}
          {'step': 20, 'reward': 0.4, 'rewards/judge/mean': None}
          {'step': 30, 'reward': 0.3, 'rewards/judge/mean': None}
          {'step': 40, 'reward': 0.4, 'rewards/judge/mean': None}
          {'step': 50, 'reward': 0.5, 'rewards/judge/mean': None}
      - match: ['(?P<onset>step \d+), the reward function `(?P<term>[^`]+)` .* just before']
        fix: Check the service or file that `{term}` depends on, make it raise an error instead of returning a default, and resume from before {onset}.
        example: |
          {'step': 10, 'rewards/judge/mean': 0.5}
          {'step': 20, 'rewards/judge/mean': 0.6}
          {'step': 30, 'rewards/judge/mean': 0.5}
          {'step': 40, 'rewards/judge/mean': 0.6}
          {'step': 50, 'rewards/judge/mean': 0.5}
          {'step': 60, 'rewards/judge/mean': 0}
          {'step': 70, 'rewards/judge/mean': 0}
          {'step': 80, 'rewards/judge/mean': 0}
          {'step': 90, 'rewards/judge/mean': 0}
          {'step': 100, 'rewards/judge/mean': 0}
      - match: ['function `(?P<term>[^`]+)` has given every completion']
        fix: Call `{term}` on one right and one wrong reply. If it scores them alike, look for an exception that it swallows, a parser that never matches, or a grader that is down.
        example: |
          {'step': 10, 'reward': 0.8, 'rewards/judge/mean': 0.5}
          {'step': 20, 'reward': 0.9, 'rewards/judge/mean': 0.5}
          {'step': 30, 'reward': 0.8, 'rewards/judge/mean': 0.5}
          {'step': 40, 'reward': 0.9, 'rewards/judge/mean': 0.5}
          {'step': 50, 'reward': 1, 'rewards/judge/mean': 0.5}

  - id: sandbox-failure
    answers:
      - symptoms: [tools-fail]
        fix: Restore the sandbox or tool, or run fewer attempts at once. Retry an attempt that it fails, or leave it out of the loss, because a reward of 0 for it blames the policy.
        example: |
          step:10 - actor/pg_loss:0.01 - tools/failure_frequency:0.01
          step:20 - actor/pg_loss:0.02 - tools/failure_frequency:0.01
          step:30 - actor/pg_loss:0.03 - tools/failure_frequency:0.01
          step:40 - actor/pg_loss:0.04 - tools/failure_frequency:0.6
          step:50 - actor/pg_loss:0.05 - tools/failure_frequency:0.6
          step:60 - actor/pg_loss:0.06 - tools/failure_frequency:0.6

  - id: no-learning-signal
    answers:
      - match: ['prompts are too easy']
        fix: Drop the prompts that the model always solves, and add harder ones. First check that a wrong answer gets a lower reward.
        example: |
          {'step': 10, 'reward': 0.98, 'frac_reward_zero_std': 0.9}
          {'step': 20, 'reward': 0.99, 'frac_reward_zero_std': 0.9}
          {'step': 30, 'reward': 0.97, 'frac_reward_zero_std': 0.9}
          {'step': 40, 'reward': 0.99, 'frac_reward_zero_std': 0.9}
          {'step': 50, 'reward': 0.98, 'frac_reward_zero_std': 0.9}
      - match: ['prompts are too hard']
        fix: Score one answer that you know is right, to check the reward function. If it pays, mix in easier prompts or give partial credit, and give replies room to reach their answer.
        example: |
          {'step': 10, 'reward': 0.02, 'frac_reward_zero_std': 0.9}
          {'step': 20, 'reward': 0.01, 'frac_reward_zero_std': 0.9}
          {'step': 30, 'reward': 0.03, 'frac_reward_zero_std': 0.9}
          {'step': 40, 'reward': 0.01, 'frac_reward_zero_std': 0.9}
          {'step': 50, 'reward': 0.02, 'frac_reward_zero_std': 0.9}
      - symptoms: [groups-tied]
        fix: Leave tied groups out of each batch and sample more prompts in their place, and raise the temperature or the number of replies for each prompt.
        example: |
          {'step': 10, 'reward': 0.5, 'frac_reward_zero_std': 0.9}
          {'step': 20, 'reward': 0.4, 'frac_reward_zero_std': 0.9}
          {'step': 30, 'reward': 0.5, 'frac_reward_zero_std': 0.9}
          {'step': 40, 'reward': 0.4, 'frac_reward_zero_std': 0.9}
          {'step': 50, 'reward': 0.5, 'frac_reward_zero_std': 0.9}
