"""The translate task: one sequence into another, by an encoder and a decoder.

DATA is two files whose lines match, the source and then the target, or a table of pairs.
"""
