"""The most bytes that a call holds at once, as the allocators count them. It is repeatable."""

import json
import tempfile
import tracemalloc
from itertools import accumulate
from pathlib import Path

import torch


def torch_peak(run):
    with torch.profiler.profile(profile_memory=True) as profile:
        run()
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder) / "trace.json"
        profile.export_chrome_trace(str(trace))
        events = json.loads(trace.read_text())["traceEvents"]
    changes = sorted((e["ts"], e["args"]["Bytes"]) for e in events if e["name"] == "[memory]")
    return max(accumulate((size for _, size in changes), initial=0))


def numpy_peak(run):
    """Python's own objects count too."""
    tracemalloc.start()
    try:
        run()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
