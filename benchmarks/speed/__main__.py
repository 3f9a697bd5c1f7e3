"""Time jaxcart beside its installed peers: `python benchmarks/speed [CASE[:SIZE] ...]`.

Each case runs in a process of its own with no compilation cache, on JAX's default device. Cold is
the time from the start of that process to its first result, and warm is the median of later calls.
"""

import argparse
import importlib
import json
import os
import resource
import statistics
import subprocess
import sys
import time
from pathlib import Path

WARM_SECONDS = 3

# What is compared, our case, the peers' cases, how many of the peer's calls count, and the target.
RATIOS = [
    ("warm", "fit_and_band:1024", ["stochtree_default:1024"], 1, 150),
    ("warm", "fit_and_band:1048576", ["bartz_300_steps:1048576"], 1, 2),
    ("cold", "fit_and_band:1024", ["stochtree_default:1024"], 1, 1 / 0.7),
    ("warm", "dyadic:1048576", ["pywavelets_haar:1048576"], 1, 1),
    ("warm", "dyadic_gradient:1048576", ["dyadic:1048576"], 2, 1),
    ("each", "dyadic_draws:1024", ["stochtree_effective_draws:1024"], 1, 2000),
    ("each", "fit_draws:1024", ["stochtree_effective_draws:1024"], 1, 2000),
    ("each", "grow_prune_steps:1024", ["stochtree_steps:1024", "bartz_steps:1024"], 1, 30),
    ("each", "grow_prune_steps:16384", ["stochtree_steps:16384", "bartz_steps:16384"], 1, 100),
    ("each", "table_proposals:100000", ["bartz_table_steps:100000"], 1, 2),
    ("each", "shallow_table_proposals:100000", ["bartz_table_steps:100000"], 1, 2),
    ("warm", "image:506", ["scikit_image_cycle_spin:506"], 1, 1),
    ("warm", "fit_and_changes:2000", ["ruptures_kernel:2000"], 10, 1),
    ("warm", "study:10000", ["stochtree_default:1024"], 40, 1),
    # Ten times the data may cost 13 times as much, and so eight times the data 10.1.
    ("warm", "fit_and_band:1048576", ["fit_and_band:131072"], 10.1, 1),
    ("warm", "dyadic:1048576", ["dyadic:131072"], 10.1, 1),
    ("warm", "image:506", ["image:160"], 13, 1),
    ("warm", "tensor:506", ["tensor:160"], 13, 1),
]


def measure(module, name, size, started):
    call = getattr(importlib.import_module(module), name)(int(size))

    def timed():
        start = time.perf_counter()
        result = call()
        if "jax" in sys.modules:
            sys.modules["jax"].block_until_ready(result)
        return time.perf_counter() - start, result if isinstance(result, int | float) else None

    _, units = timed()
    cold, times = time.time() - float(started), [timed()[0]]
    while sum(times) < WARM_SECONDS and len(times) < 500:
        times.append(timed()[0])
    warm, peak = statistics.median(times), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    gib = peak / 2 ** (30 if sys.platform == "darwin" else 20)
    print(json.dumps({"cold": cold, "warm": warm, "each": units and warm / units, "peak": gib}))


def run_once(module, name, size):
    command = [sys.executable, __file__, "--measure", module, name, str(size), str(time.time())]
    environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false", "MPLBACKEND": "Agg"}
    process = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    return json.loads(process.stdout.splitlines()[-1])


def run(module, name, size, processes):
    try:
        runs = [run_once(module, name, size) for _ in range(processes)]
    except subprocess.CalledProcessError as error:
        print(f"{name}:{size} did not run: {error.stderr.splitlines()[-1:]}")
        return None
    found = {key: runs[0][key] and statistics.median(r[key] for r in runs) for key in runs[0]}
    print(f"{name}:{size}", found, flush=True)
    return found


def main(wanted, processes, is_recorded):
    results, cases, ratios = {}, [], []
    for module in ("ours", "peers"):
        for case, sizes in importlib.import_module(module).CASES.items():
            name = case.__name__
            asked = [int(each.split(":")[1]) for each in wanted if each.startswith(f"{name}:")]
            for size in sizes if not wanted or name in wanted else asked:
                if found := run(module, name, size, processes):
                    results[f"{name}:{size}"] = found
                    times = f"{1e3 * found['warm']:,.1f}", f"{found['cold']:.1f}"
                    cases.append([name, f"{size:,}", *times, f"{found['peak']:.2f}"])

    for kind, ours, peers, calls, target in RATIOS:
        times = {peer: results[peer][kind] for peer in peers if peer in results}
        if times and ours in results:
            best = min(times, key=times.get)
            ratio = calls * times[best] / results[ours][kind]
            against = best if calls == 1 else f"{calls} of {best}"
            ratios.append([kind, ours, against, f"{ratio:.3g}", f"{target:.3g}"])

    # Imported here, so that a case's cold time does not include pandas.
    sys.path.append(str(Path(__file__).parents[1]))
    import pandas as pd
    from record import record

    show = record if is_recorded else lambda _, frame, keys: print(frame.to_string(index=False))
    show(
        "speed cases",
        pd.DataFrame(cases, columns=["case", "size", "warm, ms", "cold, s", "peak, GiB"]),
        keys=2,
    )
    show(
        "speed ratios",
        pd.DataFrame(ratios, columns=["time", "ours", "against", "times faster", "target"]),
        keys=3,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help="by default, all of them")
    parser.add_argument("--processes", type=int, default=1, help="take medians over this many")
    parser.add_argument("--measure", nargs=4, help=argparse.SUPPRESS)
    parser.add_argument("--record", action="store_true", help="write docs/measurements.md")
    options = parser.parse_args()
    if options.measure:
        measure(*options.measure)
    else:
        main(options.cases, options.processes, options.record)
