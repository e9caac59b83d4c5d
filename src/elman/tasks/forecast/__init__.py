"""The forecast task: the next rows of one series or of many, from their history.

DATA is a table whose rows are in order of time, and --horizon says how many rows to forecast.
"""
