"""Time and peak memory of a Weibull fit to Parquet files: python benchmarks/scale.py [ROWS ...]

The files go in a temporary folder (8 bytes a row) and are deleted. Each fit runs in a new process,
and its time includes importing thetahat.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

SIZES = (10**6, 10**7, 10**8, 2 * 10**8)
FILE_ROWS = 10**7

WRITE = """
import sys, numpy, polars
path, rows, seed = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
y = 5 * numpy.random.default_rng(seed).standard_exponential(rows) ** (1 / 1.7)
polars.DataFrame({"y": y}).write_parquet(path, compression="uncompressed", row_group_size=2**20)
"""
FIT = """
import sys, time
began = time.perf_counter()
import thetahat as th
fit = th.fit("y", "weibull", data=sys.argv[1])
print(fit.nobs, time.perf_counter() - began, fit.params["shape"], fit.se["shape"])
"""


def measure(pattern: Path) -> str:
    """A row of the table, from a fit in a process of its own."""
    with subprocess.Popen([sys.executable, "-c", FIT, pattern], stdout=subprocess.PIPE, text=True) as child:
        output = child.stdout.read()
        peak = os.wait4(child.pid, 0)[2].ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    rows, seconds, shape, error = map(float, output.split())
    return f"| {rows:,.0f} | {seconds:.1f} s | {peak / 1e6:.0f} MB | {shape:.5f} ({error:.5f}) |"


def main() -> None:
    """Add files to one folder, and fit it at each size."""
    print("| Rows | Time | Peak memory | Shape (error); the truth is 1.7 |\n|---:|---:|---:|---:|")
    with tempfile.TemporaryDirectory(prefix="thetahat-scale-") as folder:
        written = 0
        for size in sorted(int(float(word)) for word in sys.argv[1:]) or SIZES:
            while written < size:
                # In another process, since a child's peak memory starts from its parent's.
                rows, path = min(FILE_ROWS, size - written), Path(folder, f"{written:012}.parquet")
                subprocess.run([sys.executable, "-c", WRITE, path, str(rows), str(written)], check=True)
                written += rows
            print(measure(Path(folder, "*.parquet")), flush=True)


if __name__ == "__main__":
    main()
