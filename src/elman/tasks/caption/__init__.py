"""The caption task: a sentence for a picture.

DATA is a table of pictures' paths and their captions.
"""
