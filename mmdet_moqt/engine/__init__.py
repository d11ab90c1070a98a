"""The runner, its loops and hooks, checkpoints and precision."""
