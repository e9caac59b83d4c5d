"""The classify task: one label, or several, for a whole text, series or clip of sound.

DATA is a table of texts or series with their labels, a folder with a file or a folder for each class, or a .ts file.
"""
