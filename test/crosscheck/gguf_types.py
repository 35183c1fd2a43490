"""Checks every tier's decoding of GGUF's quantised types against the gguf package.

usage: gguf_types.py [--pins]

With --pins it prints the sums that test/native/blocks.long.test.ts expects, from the package's weights.
"""

import base64
import json
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np

pins = "--pins" in sys.argv
# 256 rows reach every point of the largest grid.
command = ["bun", Path(__file__).with_name("gguf-types.ts"), "4" if pins else "256"]
cases = [json.loads(line) for line in subprocess.check_output(command).splitlines()]
assert len(cases) >= 18
for case in cases:
    blocks = np.frombuffer(base64.b64decode(case["bytes"]), np.uint8)
    expected = gguf.dequantize(blocks, gguf.GGMLQuantizationType(case["id"])).astype(np.float64)
    for tier, values in case["tiers"]:
        error = np.abs(np.frombuffer(base64.b64decode(values), np.float32) - expected).max() / np.abs(expected).max()
        assert error < 1e-6, f"{case['format']} on {tier} is off by {error}"
    print(f"{case['format']}: {expected @ np.sin(np.arange(expected.size) ** 2):.8g}," if pins else f"{case['format']} agrees")
