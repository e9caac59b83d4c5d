"""The tag task: a label for each word of a sentence, or at every row of a table.

DATA is CoNLL or CoNLL-U files, with a word and its tag on each line and an empty line after each sentence. Or it
is a table whose rows are in order of time, and --target names the column of labels.
"""
