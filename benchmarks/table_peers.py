"""Fit CTGAN or TVAE, at its defaults, in an environment that has the package `ctgan`.

    python table_peers.py CTGAN train.csv samples.csv SEED

As the SDV library does for them, gaps are filled and flagged, and columns of few values are
categories. Samples are clipped and rounded like the data. It prints the seconds of the fit.
"""

import sys
import time

import ctgan
import pandas as pd

name, source, target, seed = sys.argv[1:]
data = pd.read_csv(source)
gappy = [column for column in data if data[column].isna().any()]
filled = data.fillna({column: data[column].mean() for column in gappy})
filled = filled.assign(**{f"{column} gap": data[column].isna() for column in gappy})
discrete = [c for c in filled if filled[c].dtype.kind == "O" or filled[c].nunique() <= 20]
model, start = getattr(ctgan, name)(), time.perf_counter()
model.set_random_state(int(seed))
model.fit(filled, discrete)
print(time.perf_counter() - start)
drawn = model.sample(len(data))
for column in data.columns.difference(discrete):
    seen = data[column].dropna()
    digits = next((d for d in range(-3, 12) if seen.round(d).equals(seen)), 12)
    drawn[column] = drawn[column].clip(seen.min(), seen.max()).round(digits)
for column in gappy:
    drawn[column] = drawn[column].mask(drawn.pop(f"{column} gap").astype(bool))
drawn.to_csv(target, index=False)
