"""Where a job's time goes."""

import random
import re
import signal
import time
from collections import Counter
from contextlib import contextmanager
from functools import cache

# A moment belongs to the innermost frame whose "file:function" one of these patterns matches.
# The benchmark page explains each name.
PLACES = {
    "imports": r"<frozen importlib",
    "Hydra": r"/hydra/(?!core/utils|main|_internal/(hydra|utils))|ddtorch/cli/",
    "figure": r"views/(figures|maps|style|panels|epochs|redraw|lines)",
    "files": r"views/(events|report|summary)|saved_model|/(publish|views).py|:(write_csv|save)$",
    "table": r"store/(results|part)|ddtorch/job|scores/rows|ddtorch/arrays.py:risk_curve",
    "checks": r"ddtorch/arrays|:inverse_traces",
    "settings": r"ddtorch/(sweeps|settings|experiment)",
    "data": r"ddtorch/(data/(?!batches)|draws)|benchmarks/inputs",
    "features": r"ddtorch/(features/|models/(?!trees))",
    "trees": r"models/trees|engines/trees",
    "Gram": r":add_outer|grams.py:at",
    "Cholesky": r":trusted_cholesky|:ridge_solution|linalg/(anchor|projection)",
    "QR": r"primal.py:(_by_qr|independent_columns|__init__)|dual.py:_by_qr",
    "eigh": r"penalties.py:__init__|spectrum.py:by_gram|rounds.py:_eigen",
    "SVD": r":by_svd",
    "solving": r"linalg/(primal|dual|penalties|path|loo|samples|kernel_ridge|logistic|margin)",
    "scoring": r"scores/(?!rows)|ddtorch/.*:_?measure(_each)?$|system.py:predict",
    "rounds": r"linalg/nodes|optim/cocoa|linear/rounds",
    "steps": r"engines/.*(in_place|stepping|stack|loop|training|lanes|modules)|linalg/trajectory",
    "Trainer": r"lightning/(?!engines)",
    "theory": r"ddtorch/(overlay|theory)",
    "set-up": r"ddtorch/(solvers|engines)",
}


@cache
def _place(code):
    name = f"{code.co_filename}:{code.co_name}"
    return next((place for place, pattern in PLACES.items() if re.search(pattern, name)), None)


@contextmanager
def sampling():
    """Yield the seconds spent in each place, filled in as the block runs."""
    spent, last, pause = Counter(), time.perf_counter(), 0.001

    def sample(number, frame):
        # A signal waits for the running kernel, so each sample counts for the time since the last.
        nonlocal last
        while frame and not _place(frame.f_code):
            frame = frame.f_back
        now = time.perf_counter()
        spent[_place(frame.f_code) if frame else None] += now - last
        last = now
        signal.setitimer(signal.ITIMER_REAL, pause)

    signal.signal(signal.SIGALRM, sample)
    signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, pause))
    yield spent
    pause = 0  # which disarms the timer, even from a sample that is already on its way
    signal.setitimer(signal.ITIMER_REAL, pause)
