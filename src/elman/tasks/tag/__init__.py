"""The tag task: a label for each word of a sentence.

DATA is CoNLL or CoNLL-U files: a word and its tag on each line, and an empty line after each sentence.
"""
