"""Time VascX's biomarker stage for `against_vascx.py`, which runs this file in VascX's own environment.

The first output line is "ready". Then each input line has the JSON arguments of one image, and each output
line has its CPU seconds and biomarker count.
"""

import contextlib
import json
import sys
import time

import cv2
import pandas
from vascx.fundus.feature_sets import fs_full_v3
from vascx.utils.analysis import extract_one

cv2.setNumThreads(1)
print("ready", flush=True)
for line in sys.stdin:
    start_time = time.process_time()
    with contextlib.redirect_stdout(sys.stderr):
        features, _ = extract_one(json.loads(line), fs_full_v3)
    print(time.process_time() - start_time, pandas.Series(features).count(), flush=True)
