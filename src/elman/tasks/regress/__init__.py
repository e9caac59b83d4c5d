"""The regress task: a number at every row, from the other columns up to that row.

DATA is a table whose rows are in order of time, and --target names the column to predict.
"""
