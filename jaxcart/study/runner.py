"""Cuts experiments into chunks, hands them to an executor, and collects what comes back."""

import contextlib
import functools
import os
from collections.abc import Callable, Collection, Generator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor, as_completed
from pathlib import Path

import cloudpickle
import equinox as eqx
import jax
import numpy as np
from tqdm.auto import tqdm

from jaxcart.study import batches
from jaxcart.study import folder as storage
from jaxcart.study.experiment import Experiment, Scores
from jaxcart.study.result import Chunk


def run(
    experiments: Sequence[Experiment],
    recipes: Sequence[Callable[[], Experiment]],
    num_replicates: int,
    chunk_size: int | None,
    folder: Path | None,
    executor: Executor | None,
    progress: bool,
) -> list[list[Chunk]]:
    """The chunks of each experiment, from the folder where it has them."""
    done: list[list[Chunk]] = []
    tasks = []
    with contextlib.ExitStack() as stack:
        pool = executor or stack.enter_context(_threads())
        for setting, experiment in enumerate(experiments):
            size = chunk_size or batches.default_chunk_size(experiment, num_replicates)
            # A worker builds the arrays itself, or they would travel with every chunk. Plain pickle
            # refuses the lambdas that users give as signals and bands.
            job = experiment if executor is None else cloudpickle.dumps(recipes[setting])
            work = functools.partial(_work, job, size, jax.enable_x64.value)
            stored = [] if folder is None else storage.read_chunks(folder, setting)
            if stored:
                repeated = pool.submit(work, stored[0][0][: min(size, 4)]).result()
                _require_same(experiment, repeated, stored, folder)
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
        with tqdm(total=total, initial=initial, unit="fit", disable=not progress) as bar:
            for future in stack.enter_context(contextlib.closing(_successes(futures))):
                setting, indices = futures[future]
                done[setting].append((indices, future.result()))
                if folder is not None:
                    storage.write_chunk(folder, setting, done[setting][-1])
                bar.update(len(indices))
    return done


def _successes(futures: Collection[Future[Scores]]) -> Generator[Future[Scores]]:
    """As they finish. After a failure, those that had begun still count, and then it is raised."""
    left = set(futures)
    try:
        for future in as_completed(futures):
            left.remove(future)
            if future.exception() is not None:
                begun = [each for each in left if each.done() or not each.cancel()]
                yield from (each for each in as_completed(begun) if each.exception() is None)
                future.result()
            yield future
    finally:
        for future in left:
            future.cancel()


def _threads() -> Executor:
    """One small fit does not fill a CPU, so by default each core runs a chunk of its own."""
    on_cpu = jax.default_backend() == "cpu"
    workers = (os.cpu_count() or 1) // jax.local_device_count() if on_cpu else batches.GPU_THREADS
    return ThreadPoolExecutor(min(max(workers, 1), 16))


def _work(job: Experiment | bytes, chunk_size: int, x64: bool, indices: np.ndarray) -> Scores:
    # The precision decides the random numbers, and no other thread or process inherits it.
    with jax.enable_x64(x64):
        experiment = _build(job, x64) if isinstance(job, bytes) else job
        return batches.run_chunk(experiment, indices, chunk_size)


@functools.lru_cache(maxsize=8)
def _build(job: bytes, x64: bool) -> Experiment:
    """A worker keeps its functions from chunk to chunk, and so keeps their compilation.

    ``x64`` only tells the two precisions apart in the cache.
    """
    return cloudpickle.loads(job)()


def _before(chunk: Chunk, num_replicates: int) -> Chunk:
    wanted = chunk[0] < num_replicates
    return chunk[0][wanted], Scores(*(values[wanted] for values in chunk[1]))


def _require_same(
    experiment: Experiment, repeated: Scores, stored: list[Chunk], folder: Path | None
) -> None:
    """Names cannot tell that a function or a model was edited. Running it again can.

    The first few fits are ``repeated``. Data cost little, so all of them are drawn again.
    """
    indices = np.concatenate([indices for indices, _ in stored])
    sums = np.concatenate([scores.checksum for _, scores in stored])
    differ = np.abs(np.asarray(_checksums(experiment, indices)) - sums) > 1e-5 * sums
    pairs = zip(repeated[:-1], stored[0][1][:-1], strict=True)  # all but the checksum
    if differ.any() or not all(
        np.allclose(new, old[: len(new)], rtol=1e-3, atol=0, equal_nan=True) for new, old in pairs
    ):
        raise ValueError(
            f"{folder} holds another study: its replicates come out differently now, so a "
            "function, the model or the version of jaxcart has changed. Use another folder. "
            "load_study(folder) reads this one as it is."
        )


@eqx.filter_jit
def _checksums(experiment: Experiment, indices: np.ndarray) -> jax.Array:
    return jax.lax.map(lambda index: experiment.draw(index).checksum, indices)
