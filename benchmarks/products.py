"""The machine's limit for the reference model: its encoder's matrix products and nothing else."""

import time
from concurrent.futures import ThreadPoolExecutor

from spacy.util import load_config
from thinc.api import CupyOps, NumpyOps, set_active_gpu
from threadpoolctl import threadpool_limits

from spacy_membound.memory.budget import Budget

from .commands import STOCK_CONFIG

CPU_TILE, GPU_TILE = 512, 32_768


def products_per_second(*, training: bool, gpu_id: int = -1, seconds: float = 2.0) -> float:
    """Tokens a second, on every core or on one GPU. A layer takes one product to predict
    and three to train. Embedding is left out: it is needed per distinct word, not per token."""
    encoder = load_config(STOCK_CONFIG)["components"]["tok2vec"]["model"]["encode"]
    nI = encoder["width"] * (2 * encoder["window_size"] + 1)
    nO = encoder["width"] * encoder["maxout_pieces"]
    on_gpu = gpu_id >= 0
    xp = CupyOps.xp if on_gpu else NumpyOps.xp
    tile = GPU_TILE if on_gpu else CPU_TILE

    def run(_: int) -> float:
        device = set_active_gpu(gpu_id) if on_gpu else None
        X, Y, W = (xp.ones(shape, "float32") for shape in [(tile, nI), (tile, nO), (nI, nO)])
        dX, dW = xp.empty_like(X), xp.empty_like(W)

        def multiply() -> None:
            for _ in range(encoder["depth"]):
                xp.matmul(X, W, out=Y)
                if training:
                    xp.matmul(Y, W.T, out=dX)
                    xp.matmul(X.T, Y, out=dW)
            if device is not None:
                device.synchronize()

        multiply()
        n_tiles, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < seconds:
            multiply()
            n_tiles += 1
        return n_tiles * tile / elapsed

    threads = 1 if on_gpu else Budget.resolve("auto", "auto", 0).threads
    with threadpool_limits(1), ThreadPoolExecutor(threads) as pool:
        return sum(pool.map(run, range(threads)))
