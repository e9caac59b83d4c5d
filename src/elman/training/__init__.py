"""The training loop of every task.

A *run* (`run`) is one call of `elman.train`. The task makes a *job* (`job`): a network with its data and its plan,
sized by `sizing`. `loop` trains the job step by step through a `Trainer`, and `files` keeps the run's checkpoints,
log and model.
"""
