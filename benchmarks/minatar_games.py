"""Importing this registers MinAtar's games, which its own package leaves to the user."""

from minatar.gym import register_envs

register_envs()
