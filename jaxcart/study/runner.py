"""Cuts experiments into chunks, hands them to an executor, and collects what comes back."""

import concurrent.futures
import contextlib
import functools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import cloudpickle
import jax
import numpy as np
from tqdm.auto import tqdm

from jaxcart.study import batches
from jaxcart.study import folder as storage
from jaxcart.study.experiment import Experiment, Scores
from jaxcart.study.result import Chunk


def run(
    experiments: Sequence[Experiment],
    num_replicates: int,
    chunk_size: int | None,
    folder: Path | None,
    executor: concurrent.futures.Executor | None,
    progress: bool,
) -> list[list[Chunk]]:
    """The chunks of each experiment, from the folder where it has them."""
    done: list[list[Chunk]] = []
    tasks = []
    with _or_threads(executor) as pool:
        for setting, experiment in enumerate(experiments):
            size = chunk_size or batches.default_chunk_size(experiment, num_replicates)
            # Plain pickle refuses the lambdas that users give as signals and bands.
            job = experiment if executor is None else cloudpickle.dumps(experiment)
            work = functools.partial(_work, job, size)
            stored = [] if folder is None else storage.read_chunks(folder, setting)
            if stored:
                indices, scores = stored[0]
                repeated = pool.submit(work, indices[: min(size, 4)]).result()
                _require_same(repeated, scores, folder)
            done.append([_before(chunk, num_replicates) for chunk in stored])
            missing = np.setdiff1d(
                np.arange(num_replicates), np.concatenate([[], *(c[0] for c in stored)])
            )
            tasks += [
                (setting, work, missing[at : at + size]) for at in range(0, len(missing), size)
            ]

        total = num_replicates * len(experiments)
        initial = total - sum(len(indices) for *_, indices in tasks)
        futures = {
            pool.submit(work, indices): (setting, indices) for setting, work, indices in tasks
        }
        try:
            with tqdm(total=total, initial=initial, unit="fit", disable=not progress) as bar:
                for future in concurrent.futures.as_completed(futures):
                    setting, indices = futures[future]
                    done[setting].append((indices, future.result()))
                    if folder is not None:
                        storage.write_chunk(folder, setting, done[setting][-1])
                    bar.update(len(indices))
        finally:
            for future in futures:
                future.cancel()
    return done


@contextlib.contextmanager
def _or_threads(
    executor: concurrent.futures.Executor | None,
) -> Iterator[concurrent.futures.Executor]:
    """One small fit does not fill a CPU, so by default each core runs a chunk of its own."""
    if executor is not None:
        yield executor
        return
    on_cpu = jax.default_backend() == "cpu"
    workers = (os.cpu_count() or 1) // jax.local_device_count() if on_cpu else batches.GPU_THREADS
    with concurrent.futures.ThreadPoolExecutor(min(max(workers, 1), 16)) as pool:
        yield pool


def _work(job: Experiment | bytes, chunk_size: int, indices: np.ndarray) -> Scores:
    experiment = _unpickle(job) if isinstance(job, bytes) else job
    return batches.run_chunk(experiment, indices, chunk_size)


@functools.lru_cache(maxsize=8)
def _unpickle(job: bytes) -> Experiment:
    """A worker keeps its functions from chunk to chunk, and so keeps their compilation."""
    return cloudpickle.loads(job)


def _before(chunk: Chunk, num_replicates: int) -> Chunk:
    wanted = chunk[0] < num_replicates
    return chunk[0][wanted], Scores(*(values[wanted] for values in chunk[1]))


def _require_same(repeated: Scores, stored: Scores, folder: Path | None) -> None:
    """Names cannot tell that a function or a model was edited. Running it again can."""
    for new, old in zip(repeated, stored, strict=True):
        if not np.allclose(new, old[: len(new)], rtol=1e-3, atol=0, equal_nan=True):
            raise ValueError(
                f"{folder} holds another study: its replicates come out differently now, so a "
                "function, the model or the version of jaxcart has changed. Use another folder. "
                "load_study(folder) reads this one as it is."
            )
