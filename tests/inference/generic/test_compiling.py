import jax.numpy as jnp
import numpy as np
import pytest

from npbayes.inference.generic import compiling


@pytest.mark.parametrize(("batch", "locks"), [((), False), ((5,), True)])
def test_only_batches_of_lapack_calls_run_one_at_a_time(batch, locks):
    matrices = np.broadcast_to(4 * np.eye(3, dtype=np.float32), (*batch, 3, 3))
    program = compiling.Program(jnp.linalg.cholesky, matrices)
    assert program._runs_alone == locks
    np.testing.assert_allclose(program(matrices), matrices / 2)
