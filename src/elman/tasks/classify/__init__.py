"""The classify task: one label for a whole text or series.

DATA is a table of texts or series with their labels, a folder with a file or a folder for each class, or a .ts file.
"""
