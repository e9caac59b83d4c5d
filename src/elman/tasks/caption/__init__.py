"""The caption task: a sentence for an image.

DATA is a table of images' paths and their captions.
"""
