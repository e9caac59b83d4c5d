"""The regress task: a number at every row, from the other columns up to that row; or an audio effect.

DATA is a table whose rows are in order of time, and --target names the column to predict. Or it is two sound
files, IN.wav TARGET.wav: a sound, and what the effect made of it.
"""
