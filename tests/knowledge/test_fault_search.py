"""Phrases as a person on call types them."""

import pytest

from trainwire.diagnosis.catalogue import load_catalogue
from trainwire.knowledge.fault_search import FaultSearch
from trainwire.knowledge.search import load_aliases

PHRASES = {
    "training-hang": ["job hangs", "my run hung", "training is hanging", "the job froze", "deadlocked", "got stuck"],
    "reward-collapse": ["reward collapsed", "rewards are collapsing"],
    "entropy-collapse": ["entropy collapsed"],
    "exploding-gradients": ["gradients exploded", "gradient explosion", "loss explodes"],
    "nan-divergence": ["loss went to nan", "the loss is nan", "training diverged"],
    "reward-hacking": ["reward was hacked", "the model hacks the reward"],
    "memory-leak": ["leaking memory", "memory keeps growing"],
    "job-preempted": ["preemption", "my job got preempted"],
    "reward-oscillation": ["reward oscillates"],
    "checkpoint-corrupt": ["corrupted checkpoints"],
    "disk-full": ["disk is full"],
    "gpu-oom": ["gpu ran out of memory"],
    "throughput-drop": ["training slowed down", "throughput dropped"],
    "dataloader-worker-crash": ["dataloader workers crashing"],
    "collective-timeout": ["nccl timed out", "nccl hangs"],
    "kl-blowup": ["kl blew up"],
    "not-learning": ["model is not learning"],
    "shape-mismatch": ["mismatched shapes"],
}


@pytest.fixture(scope="module")
def named():
    catalogue = load_catalogue()
    return FaultSearch(catalogue.faults.values(), catalogue.rules.values(), load_aliases()).named


def test_a_fault_is_found_in_any_inflection_and_among_other_words(named):
    wanted = {phrase: [fault] for fault, phrases in PHRASES.items() for phrase in phrases}
    assert {phrase: named(phrase)[:1] for phrase in wanted} == wanted


def test_other_phrases_name_no_fault(named):
    assert [named(phrase) for phrase in ("", "the job", "proximal policy optimization", "ppo-7")] == [[]] * 4
