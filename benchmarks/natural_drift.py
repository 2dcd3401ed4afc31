"""Forecasts on real labelled snapshots, beside the unadapted model. The labels only score.

Each case has two consecutive snapshots, or all from the first on, and looks up to three ahead.
"""

import argparse
from collections import defaultdict

import numpy as np

from sourcefree import client
from sourcefree.cli.output import table
from sourcefree.common.config.recipes import get_recipe
from sourcefree.common.data.readers import read_labelled
from sourcefree.vendor.training.source import fit_source

HORIZON = 3


def score_cases(options: argparse.Namespace) -> dict[tuple[int, int, int], list[list[float]]]:
    """Return each seed's unadapted and forecast accuracy, by first, newest and scored snapshot."""
    source = read_labelled(options.source, window=options.window)
    recipe, count = get_recipe("default", source.windows.window_shape), len(options.snapshots)
    times, tests = options.times or list(range(count)), options.tests or options.snapshots
    cases = sorted({(first, last) for last in range(1, count - 1) for first in (0, last - 1)})
    scores = defaultdict(list)
    for seed in range(options.seeds):
        model = fit_source(source, recipe, name="source", epochs=options.epochs, seed=seed)
        for first, last in cases:
            known, scored = slice(first, last + 1), range(last, min(last + HORIZON + 1, count))
            dates = {"times": times[known], "at": [times[index] for index in scored[1:]]}
            forecast = client.extrapolate(model, options.snapshots[known], seed=seed, **dates)
            for index, prepared in zip(scored, forecast.models, strict=True):
                pair = [client.evaluate(each, tests[index]).accuracy for each in (model, prepared)]
                scores[first, last, index].append(pair)
    return scores


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", nargs="+", required=True)
    parser.add_argument("--snapshots", nargs="+", required=True)
    parser.add_argument("--tests", nargs="+", help="by default, the snapshots themselves")
    parser.add_argument("--times", nargs="+", type=float)
    parser.add_argument("--window")
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--seeds", type=int, default=3)
    means = {case: np.mean(pairs, 0) for case, pairs in score_cases(parser.parse_args()).items()}
    rows = [
        [f"{first} to {last}", index, f"{before:.1f}", f"{after:.1f}", f"{after - before:+.1f}"]
        for (first, last, index), (before, after) in means.items()
    ]
    print(table(["Snapshots", "Scored on", "Unadapted", "Ours", "Gain"], rows))
    for name, is_ahead in (("Present", False), ("Forecasts", True)):
        pairs = np.array([pair for (_, last, i), pair in means.items() if (i > last) == is_ahead])
        gains = np.diff(pairs)
        print(f"{name}: {len(pairs)} cases, {pairs.mean(0).round(1)}, worst {gains.min():+.1f}")
