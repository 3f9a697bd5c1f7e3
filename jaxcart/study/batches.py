"""Runs one chunk of replicates on the local devices, in batches that fit their memory."""

import functools
import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, Int

from jaxcart.arrays import AnyArray
from jaxcart.study.experiment import Experiment, Scores

_POINTS_PER_CPU_CHUNK = 2**18
_POINTS_PER_GPU_BATCH = 2**22
_BATCHES_PER_GPU_CHUNK = 4
GPU_THREADS = 2  # one prepares a chunk while the other's runs, and each holds memory
_SHARE_OF_MEMORY = 0.8 / GPU_THREADS


def default_chunk_size(experiment: Experiment, num_replicates: int) -> int:
    points, devices = math.prod(experiment.shape), jax.local_device_count()
    if jax.default_backend() == "cpu":
        return max(_POINTS_PER_CPU_CHUNK // points, 1) * devices
    # A batch is padded, so a short study gets a short one. Like counts still share a compilation.
    enough = 4 ** math.ceil(math.log(num_replicates, 4))
    return min(max(_BATCHES_PER_GPU_CHUNK * _POINTS_PER_GPU_BATCH // points, 1) * devices, enough)


def run_chunk(experiment: Experiment, indices: Int[np.ndarray, " some"], chunk_size: int) -> Scores:
    """Score up to ``chunk_size`` replicates, with one compilation whatever their number."""
    # On a CPU one replicate fills the vector units and fits the cache. A GPU needs thousands.
    size = 1
    if jax.default_backend() != "cpu":
        memory = jax.local_devices()[0].memory_stats()["bytes_limit"]
        size = batch_size(experiment, chunk_size, _SHARE_OF_MEMORY * memory)
    scores = jax.device_get(_run(*_arguments(experiment, indices, chunk_size, size)))
    return Scores(*(np.reshape(s, (-1, *s.shape[3:]))[: len(indices)] for s in scores))


def batch_size(experiment: Experiment, chunk_size: int, memory: float) -> int:
    """As many replicates as fill a device, or fewer if they need more bytes than ``memory``."""
    most = max(_POINTS_PER_GPU_BATCH // math.prod(experiment.shape), 1)
    size = min(most, -(-chunk_size // jax.local_device_count()))
    while size > 1 and (needed := bytes_needed(experiment, chunk_size, size)) > memory:
        size = 2 ** int(math.log2(max(size * memory / needed, 1)))
    return size


def bytes_needed(experiment: Experiment, chunk_size: int, size: int) -> int:
    """By the compiler's own count. A run with the same sizes reuses the compilation."""
    lowered = _run.lower(*_arguments(experiment, np.arange(1), chunk_size, size))  # type: ignore[attr-defined]
    count = lowered.compile().compiled.memory_analysis()
    return count.temp_size_in_bytes + count.argument_size_in_bytes + count.output_size_in_bytes


def _arguments(
    experiment: Experiment, indices: Int[np.ndarray, " some"], chunk_size: int, size: int
) -> tuple[Any, ...]:
    devices = tuple(jax.local_devices())
    stride = len(devices) * size
    padded = np.resize(indices.astype(np.int32), (-(-chunk_size // stride), len(devices), size))
    return experiment, padded, np.asarray(-(-len(indices) // stride)), devices


@eqx.filter_jit
def _run(
    experiment: Experiment,
    indices: Int[AnyArray, "batches devices batch"],
    num_batches: Int[AnyArray, ""],
    devices: tuple[Any, ...],
) -> Scores:
    arrays, rest = eqx.partition(experiment, eqx.is_array)
    by_device = PartitionSpec(None, "devices")

    @functools.partial(
        jax.shard_map,
        mesh=Mesh(np.array(devices), ("devices",)),
        in_specs=(PartitionSpec(), by_device, PartitionSpec()),
        out_specs=by_device,
        check_vma=False,  # replicates exchange nothing, and the models' loops know of no mesh
    )
    def on_device(arrays: Any, indices: Array, num_batches: Array) -> Scores:
        replicate = eqx.combine(arrays, rest).replicate

        @jax.jit
        def score(batch: Int[Array, " batch"]) -> Scores:
            if len(batch) == 1:  # vmap would turn the fit's early exits into masked work
                return jax.tree.map(lambda s: s[None], replicate(batch[0]))
            return jax.vmap(replicate)(batch)

        def step(i: Array, scores: Scores) -> Scores:
            return jax.tree.map(
                lambda all_, new: all_.at[i, 0].set(new), scores, score(indices[i, 0])
            )

        shapes = score.eval_shape(indices[0, 0])
        blank = jax.tree.map(lambda s: jnp.zeros((len(indices), 1, *s.shape), s.dtype), shapes)
        # The count is traced, so a short last chunk costs neither a compilation nor idle work.
        return jax.lax.fori_loop(0, num_batches, step, blank)

    return on_device(arrays, indices, num_batches)
