"""The text task: predict each character, word or subword from those before it.

DATA is text files, or folders of them.
"""
