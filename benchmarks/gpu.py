"""Run the GPU tests, then time the reference model and a transformer beside stock spaCy.

It needs the extras `cuda12x` and `dev`, and for the transformer `transformers` and `benchmarks`.
It downloads nothing. To choose a card, set CUDA_VISIBLE_DEVICES.
"""

import argparse
import subprocess
import sys
from importlib.util import find_spec

from thinc.util import has_cupy_gpu

from .measure import ROOT


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a smoke run; writes no result")
    args = parser.parse_args()
    # Without this check every test would be skipped, and that looks like a pass.
    if not has_cupy_gpu:
        sys.exit('CuPy finds no GPU. On a machine with one, run: pip install -e ".[cuda12x,dev]"')
    options = ["--gpu-id", "0", *(["--quick"] if args.quick else [])]
    commands = [["pytest", "-m", "gpu"], ["benchmarks.speed", *options]]
    if find_spec("spacy_transformers"):
        commands.append(["benchmarks.transformer_speed", *options])
    else:
        print('To time a transformer too, run: pip install -e ".[transformers,benchmarks]"')
    for command in commands:
        if status := subprocess.call([sys.executable, "-m", *command], cwd=ROOT):
            sys.exit(status)


if __name__ == "__main__":
    main()
