"""The datasets that read files. `TextLineDataset` describes the arguments that they share."""
