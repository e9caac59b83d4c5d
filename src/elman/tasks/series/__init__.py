"""What forecast and regress share.

A table comes in by `reading` and becomes numbers by its `schema`. `job` and `folds` train on it, and `scores` and
`seen_rows` judge the model. `stream` takes rows from Python, by way of `row_encoder`; `watcher` gives it the lines
of `elman stream`, by way of `line_reader`.
"""
