"""Writes openvision2.npz: the authors' decoder's outputs for the seeded models of test_captioner.py.

Run from tests/, with VIPER_REFERENCE set: python -m data.openvision2_expected
"""

import tempfile
from pathlib import Path

import numpy as np

from support.openvision2 import CASES, STORED_LOGITS, make_case, run_reference

arrays = {}
for name in CASES:
    with tempfile.TemporaryDirectory() as directory:
        tokens, logits = run_reference(*make_case(Path(directory), name))
    arrays |= {f"{name} tokens": tokens.numpy(), f"{name} logits": logits[..., STORED_LOGITS].numpy()}
    print(name, "lengths", (tokens > 2).sum(1).tolist(), "distinct tokens", len(tokens.unique()))
np.savez_compressed(Path(__file__).with_name("openvision2.npz"), **arrays)
