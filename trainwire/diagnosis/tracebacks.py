"""What a traceback's frames say: which are the user's own code, which library raised, and in what phase of the job."""

from __future__ import annotations

import re
from collections.abc import Sequence

from trainwire.schemas import StackFrame

_INSTALLED = re.compile(r"(?:^|/)(?:site|dist)-packages/(?:[^/]+\.egg/)?(?P<name>\w+)")
# Frameworks that people run from a checkout: `verl/verl/trainer/...` and `transformers/src/transformers/...`.
_FRAMEWORKS = (
    "accelerate|areal|datasets|deepspeed|gymnasium|isaaclab\\w*|lerobot|llamafactory|megatron|mlagents\\w*|nemo_rl"
    "|openrlhf|peft|ray|rl_games|rsl_rl|sglang|skrl|skyrl_\\w+|slime|stable_baselines3|swift|tensordict|tianshou|torch"
    "|torchrl|torchtune|transformers|trl|unsloth\\w*|verl|vllm"
)
_CHECKOUT = re.compile(
    rf"(?:/(?:src|python|source/\w+)|(?i:/[\w.-]*(?:{_FRAMEWORKS}|RL|-LM)[\w.-]*))/(?P<name>{_FRAMEWORKS})/"
)
# On PYTHONPATH or in a `--target` folder, a library is known by its own modules: projects borrow the bare names.
_MODULES = {
    "accelerate": "accelerator|state|commands|utils",
    "datasets": "arrow_\\w+|dataset_dict|iterable_dataset|packaged_modules|formatting",
    "gym(?:nasium)?": "core|spaces|vector|wrappers|utils/\\w*(?:checker|seeding)"
    "|envs/(?:registration|classic_control|box2d|toy_text|mujoco)",
    "huggingface_hub": "\\w+",
    "numpy": "__init__|_?core|lib|linalg|random",
    "peft": "__init__|peft_model|mapping\\w*|tuners|utils",
    "stable_baselines3": "__init__|common|a2c|ddpg|dqn|her|ppo|sac|td3",
    "torch": "__init__|_\\w+|autograd|cuda|distributed|distributions|nn|optim|serialization|utils/data",
    "transformers": "__init__|\\w+_utils\\w*|dependency_\\w+|generation|hf_argparser|integrations|models/\\w+|trainer"
    "|training_args|utils",
    "trainwire": "cli|training|workers",
    "trl": "__init__|_\\w+|\\w+_utils|core|extras|models|trainer",
}
_ELSEWHERE = re.compile("|".join(rf"/({name})/(?:{modules})(?:/|\.py$)" for name, modules in _MODULES.items()))
_GENERATED = re.compile(
    r"/(?P<name>unsloth)_compiled_cache/|/(?P<other>torch)inductor_|/(?P<remote>transformers)_modules/"
)
_PYTHON = re.compile(
    r"(?i)/lib(?:64)?/python[23]\.\d+t?/|(?:python\d*|conda\d*|envs/[^/]+)/lib/[\w/]+\.py$|^<(?!ipython|stdin)"
)
_COMPILED = re.compile(r"(?:^(?:python/)?(?P<name>\w+)/.*)?\.(?:pyx|pxi|pxd)$|/(?:bin|Scripts)/[\w-]+(?:\.exe/.*)?$")

# The first that any frame shows is the phase: a rollout calls `forward`, and an optimiser step may call `backward`.
PHASES = {
    "weight sync": r" in (?:wake_up|\w*(?:update|sync|broadcast)_(?:\w+_)?weights?\w*|_move_model_to_vllm"
    r"|\w*broadcast_to_vllm|update_named_param|init_communicator|rollout_mode)$|sharding_manager/\w+\.py in __enter__",
    "saving": r" in (?:_?save(?:_(?:checkpoint|model|pretrained|state|file|optimizer\w*|ckpt|hf\w*))?)$",
    "backward": r" in (?:backward|_engine_run_backward)$",
    "optimizer step": r"optim\w*(?:/\w+)?\.py in (?:step|_init_group)$| in _?optimizer_step$",
    "log-prob": r" in \w*compute_(?:ref_|old_)?log_?probs?$| in _get_per_token_logps\w*$",
    "reward": r" in (?:\w*reward_f(?:n|unc)\w*|_calculate_rewards|compute_(?:score|reward)\w*|\w+_reward)$",
    "loading": r" in (?:from_pretrained|load(?:_(?:checkpoint|state_dict|model|dataset|weights))?|init_model"
    r"|_load_from_checkpoint|_?initialize_kv_caches?|from_engine_args|from_vllm_config)$",
    "evaluation": r" in (?:_?evaluate|evaluation_loop|evaluate_policy|_validate|validation_step|prediction_step)$",
    "rollout": r" in (?:a?generate\w*|_generate\w*|collect_rollouts|a?run_episode|step_wait"
    r"|rollout|_?sample_timesteps)$",
    "data loading": r"utils/data/(?:dataloader|_utils/\w+)\.py in ",
    "forward": r" in (?:forward|compute_loss)$",
}
IMPORT = "import"

# These say only that something else failed.
_WRAPPER = re.compile(
    r"ChildFailedError|RayTaskError|ProcessRaisedException|ProcessExitedException|CalledProcessError|SystemExit"
    r"|TuneError|TrainingFailedError|EngineDeadError|RemoteTraceback|ExceptionGroup|InstantiationException"
    r"|Engine core initialization failed|Engine process failed to start|Caught \w+ in (DataLoader|replica|pin)"
    r"|Error executing job|exits with return code|failed \(exitcode|^The job (exited|was killed)"
    r"|[Ff]ail(ed)? to (interrupt|stop|shut ?down|terminate) (all |the )?workers"
)


def library_of(file: str) -> str | None:
    """The package that a file belongs to, "python" for the standard library, and None for the user's own code."""
    file = file.replace("\\", "/")
    if found := _INSTALLED.search(file) or _GENERATED.search(file):
        return found[found.lastgroup or 0]
    if _PYTHON.search(file):
        return "python"
    if found := _CHECKOUT.search(file) or _COMPILED.search(file):
        return found["name"] or "python"
    if found := _ELSEWHERE.search(file):
        return found[found.lastindex or 0]
    return None


def is_wrapper(text: str) -> bool:
    return bool(_WRAPPER.search(text))


def own_frame(frames: Sequence[StackFrame]) -> StackFrame | None:
    """The deepest frame in the user's own code."""
    return next((frame for frame in reversed(frames) if library_of(frame.file) is None), None)


def without_attribute_lookup(frames: Sequence[StackFrame]) -> list[StackFrame]:
    """A torch module raises for a missing attribute on behalf of the code that asked for it."""
    is_lookup = len(frames) > 1 and frames[-1].function == "__getattr__" and library_of(frames[-1].file) == "torch"
    return list(frames[:-1] if is_lookup else frames)


def phase_of(frames: Sequence[StackFrame]) -> str | None:
    """One of PHASES, or IMPORT."""
    if any(frame.function == "<module>" and frame.code.startswith(("import ", "from ")) for frame in frames):
        return IMPORT
    places = "\n".join(f"{frame.file} in {frame.function}".replace("\\", "/") for frame in frames)
    return next((phase for phase, pattern in PHASES.items() if re.search(pattern, places, re.MULTILINE)), None)
