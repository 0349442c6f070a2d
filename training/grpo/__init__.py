"""Group-relative RL for language models: sampling, reward functions, agents and the learner."""
