"""One of the two processes of `test_two_processes_give_the_posterior_of_one`."""

import os
import sys
import traceback
import warnings
from pathlib import Path

import jax
import numpy as np
import unoptimised

import npbayes as npb

address, folder, rank = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])
sys.excepthook = lambda *error: (traceback.print_exception(*error), os._exit(1))  # or it would wait for the other
jax.config.update("jax_num_cpu_devices", 2)
jax.distributed.initialize(address, 2, rank, coordinator_bind_address=address)
unoptimised.include_ours(True)
warnings.simplefilter("ignore", npb.DiagnosticWarning)

few, many = (np.array_split(np.load(folder / name), 2)[rank] for name in ("few.npy", "many.npy"))
gaussian = npb.Gaussian("diagonal", [0.3, 0.6], 0.3, 4.0, [1.5, 0.8])
options = {"num_chains": 2, "num_warmup": 20, "progress_bar": False}
model = npb.DPMixture(gaussian, 1.3)
npb.fit(model, few, method=npb.Gibbs(sharded=True), num_samples=400, **options).save(folder / f"gibbs-{rank}.nc")
model = npb.DPMixture(npb.Gaussian("diagonal"), 1.0, truncation=20)
npb.fit(model, many, method=npb.SVI(sharded=True), **options).save(folder / f"svi-{rank}.nc")
counts = np.split(np.load(folder / "counts.npy"), [55])[rank]
npb.fit(npb.HDPLDA(), counts, method=npb.SVI(sharded=True, batch_size=20), **options).save(folder / f"lda-{rank}.nc")
