"""The data pipeline: from clips on disk to the batches of a training run."""
