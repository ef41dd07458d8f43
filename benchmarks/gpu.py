"""Run the GPU tests, then the speed benchmark on the GPU beside stock spaCy.

It needs the extras `cuda12x` and `dev`. To choose a card, set CUDA_VISIBLE_DEVICES.
"""

import argparse
import subprocess
import sys

from thinc.util import has_cupy_gpu

from .measure import ROOT


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a smoke run; writes no result")
    args = parser.parse_args()
    # Without this check every test would be skipped, and that looks like a pass.
    if not has_cupy_gpu:
        sys.exit('CuPy finds no GPU. On a machine with one, run: pip install -e ".[cuda12x,dev]"')
    speed = ["benchmarks.speed", "--gpu-id", "0", *(["--quick"] if args.quick else [])]
    for command in (["pytest", "-m", "gpu"], speed):
        if status := subprocess.call([sys.executable, "-m", *command], cwd=ROOT):
            sys.exit(status)


if __name__ == "__main__":
    main()
