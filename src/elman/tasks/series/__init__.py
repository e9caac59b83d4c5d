"""What forecast and regress share: preprocessing, the training job, scores, and the rows that training saw."""
