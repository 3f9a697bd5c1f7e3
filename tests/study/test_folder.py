"""``format_1`` was written by release 0.1.0."""

import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxcart as jc

STORED = Path(__file__).with_name("format_1")


def test_a_folder_of_the_first_format_loads_whole():
    study = jc.load_study(STORED)
    assert len(study.replicates) == 2 * 2 * 6
    assert study.table.truth.tolist() == ["step", "step", "sine", "sine"]
    np.testing.assert_allclose(study.width, [3.3352073, 3.8322231, 2.8286020, 3.2453472])
    np.testing.assert_allclose(study.rmse, [0.30413433, 0.30413433, 0.34127537, 0.34127537])


def test_its_replicates_are_not_mixed_with_those_of_another_band(tmp_path):
    folder = shutil.copytree(STORED, tmp_path / "study")
    options = {"n": 64, "level": [0.8, 0.95], "folder": folder, "progress": False}
    with pytest.raises(ValueError, match="come out differently"):
        jc.coverage_study(jax.random.key(0), ["step", "sine"], num_replicates=8, **options)
    assert len(jc.load_study(folder).replicates) == 24
