import jax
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


def test_the_precision_of_products_is_no_part_of_a_program_s_identity():
    """So that a checkpoint of a user's model opens whichever precision it was begun with."""
    usual = compiling.Program(jnp.matmul, np.eye(2), np.eye(2))
    with jax.default_matmul_precision("highest"):
        full = compiling.Program(jnp.matmul, np.eye(2), np.eye(2))
    assert full.identity() == usual.identity()
    assert full._key != usual._key
