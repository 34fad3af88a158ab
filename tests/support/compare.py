def compute_relative_error(actual, expected):
    """Returns the maximum absolute difference, divided by the maximum absolute value of `expected`."""
    assert actual.shape == expected.shape
    actual, expected = actual.detach().float(), expected.detach().float()
    return float((actual - expected).abs().max() / expected.abs().max())
