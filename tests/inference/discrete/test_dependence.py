import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.scipy.linalg import solve_triangular

from npbayes.inference.discrete.compact import call_compactly
from npbayes.inference.discrete.dependence import COUPLED, FREE, Aligned, propagate

# Square, so that a rule which confuses two axes is not saved by their lengths.
STATES = np.array(list(itertools.product(range(2), repeat=9))).reshape(-1, 3, 3)
A = np.random.default_rng(0).normal(size=(3, 3)).astype("float32")
ROWS = np.arange(3)


def repeat_until(limit, z):
    return lax.while_loop(lambda carry: carry[0] < limit, lambda c: (c[0] + 1, c[1] * 2 + 1), (0, z))[1]


# For each axis of z, the axis of the result that follows it, or None if the result mixes that axis.
EXPRESSIONS = {
    "jnp.where(z == 1, A, -A)": (0, 1),
    "jnp.asarray(A)[z]": (0, 1),
    "jax.nn.one_hot(z, 2, axis=0)": (1, 2),
    "z.T": (1, 0),
    "z + z.T": (None, None),
    "z @ A": (0, None),
    "A @ z": (None, 1),
    "(z * A[0]) @ A": (0, None),
    "z @ z.T": (None, None),
    "jnp.einsum('ij,jk->jki', z, A)": (2, 0),
    "jnp.einsum('ij,kj->jki', A, z)": (1, 0),
    "z.sum(0)": (None, 0),
    "z.argmax(1)": (0, None),
    "z - z.mean()": (None, None),
    "jnp.where(z.sum() > 8, 0, z)": (None, None),
    "jnp.roll(z, 1, 0)": (None, 1),
    "z[::-1]": (None, 1),
    "z[np.array([0, 0, 2])]": (None, 1),
    "z[:, np.array([1, 0, 0])]": (0, None),
    "z[:, 1]": (0, None),
    "z[1:]": (None, 1),
    "jnp.take_along_axis(jnp.asarray(A), z, 1)": (0, 1),
    "jnp.take_along_axis(z, z, 1)": (0, None),
    "jnp.asarray(A)[z[:, 0], z[:, 1]]": (0, None),
    "jnp.bincount(z.ravel(), length=3)": (None, None),
    "jax.vmap(lambda row: jnp.bincount(row, length=3))(z)": (0, None),
    "z.at[0].set(z[1])": (None, 1),
    "jnp.zeros((3, 3)).at[:, np.array([2, 0, 1])].add(z)": (0, None),
    "z.cumsum(1)": (0, None),
    "jnp.sort(z, 0)": (None, 1),
    "jnp.concatenate([z, 1 - z], 1)": (0, None),
    "jnp.stack([z, 1 - z], 1)": (0, 2),
    "jnp.unstack(z)[1]": (None, 0),
    "jnp.tile(z, (1, 2))": (0, None),
    "lax.pad(z, 0, [(1, -1, 0), (0, 0, 0)])": (None, 1),
    "lax.dynamic_slice(z, (z[0, 0], z[0, 1]), (2, 3))": (None, None),
    "lax.dynamic_update_slice(z, z[:1], (2, 0))": (None, 1),
    "z.ravel().reshape(3, 1, 3)": (0, 2),
    "z.T.ravel().reshape(3, 3)": (1, 0),
    "jnp.stack([z, z], 2).reshape(2, 3, 3)": (None, None),
    "solve_triangular(A, z * 1.0, lower=True)": (None, 1),
    "jnp.linalg.cholesky(z[:, :, None] * z[:, None] + np.eye(3))": (0, None),
    "jax.nn.log_softmax(z * A)": (0, None),
    "jax.checkpoint(jax.jit(jax.nn.softplus))(z * A)": (0, 1),
    "lax.cond(A[0, 0] < 0, lambda: z, lambda: z[::-1])": (None, 1),
    "lax.cond(z[0, 0] > 0, lambda: z, lambda: -z)": (None, None),
    "repeat_until(2, z)": (0, 1),
    "repeat_until(z.sum(), z)": (None, None),
    "lax.scan(lambda total, row: (total + row, total), z[0] * 0, z)[1]": (None, 1),
    "lax.scan(lambda c, _: ((c[1], c[1][::-1]), c[0]), (z, z), length=3)[1]": (None, 2),
    "jnp.fft.fft(z.ravel()).real.reshape(3, 3)": (None, None),
}


def proved_axes(function):
    jaxpr = jax.make_jaxpr(function)(STATES[0])
    shape = jaxpr.out_avals[0].shape
    labels = [propagate(jaxpr, [Aligned(axis, 3)])[0] for axis in range(2)]
    return tuple(label.axis if isinstance(label, Aligned) and shape[label.axis] == 3 else None for label in labels)


def follows(results, axis, result_axis):
    """Whether each slice of the result is a function of the matching slice of z, over all states."""
    for position in range(3):
        _, first, same = np.unique(STATES.take(position, axis + 1), axis=0, return_index=True, return_inverse=True)
        slices = results.take(position, result_axis + 1)
        if not np.allclose(slices, slices[first[same.ravel()]], atol=1e-4):
            return False
    return True


@pytest.mark.parametrize(("expression", "expected"), EXPRESSIONS.items())
def test_proofs_agree_with_brute_force(expression, expected):
    function = eval(f"lambda z: {expression}", {**globals(), "jnp": jnp, "solve_triangular": solve_triangular})
    assert proved_axes(function) == expected
    results = np.asarray(jax.jit(lambda states: lax.map(function, states))(STATES))
    for axis, result_axis in enumerate(expected):
        true_axes = [a for a, size in enumerate(results.shape[1:]) if size == 3 and follows(results, axis, a)]
        assert true_axes == ([] if result_axis is None else [result_axis])


@pytest.mark.slow
def test_random_compositions_prove_nothing_false():
    steps = [name for name in EXPRESSIONS if "repeat_until(z" not in name]
    functions = [eval(f"lambda z: {name}") for name in steps]
    square = [f for f in functions if jax.eval_shape(f, STATES[0]).shape == (3, 3)]
    rng, num_proofs = np.random.default_rng(1), 0
    for first, second, last in rng.integers([len(square), len(square), len(functions)], size=(150, 3)):

        def composed(z, first=square[first], second=square[second], last=functions[last]):
            return last((first(z) > 0.5) * 1 ^ (second(z) > 0.5) * (z + 1) // 2)

        if proofs := [(axis, proved) for axis, proved in enumerate(proved_axes(composed)) if proved is not None]:
            results = np.asarray(jax.jit(lambda states, f=composed: lax.map(f, states))(STATES))
            assert all(follows(results, axis, proved) for axis, proved in proofs)
            num_proofs += len(proofs)
    assert num_proofs > 10


@pytest.mark.slow
@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_compact_arrays_give_the_same_results_as_full_ones(expression):
    function = eval(f"lambda z: {expression}")

    def both_ways(row):
        compact = [row[None], row[:, None], row[:1, None]]
        return [(call_compactly(function, [z], [(3, 3)]), function(jnp.broadcast_to(z, (3, 3)))) for z in compact]

    for compact, full in jax.jit(both_ways)(np.array([1, 0, 1])):
        np.testing.assert_allclose(compact, full, atol=1e-5, strict=True)


def test_an_unused_input_leaves_the_result_free():
    jaxpr = jax.make_jaxpr(jax.jit(lambda z, x: (z.sum(), x + 1)))(ROWS, ROWS)
    assert propagate(jaxpr, [Aligned(0, 3), FREE]) == [COUPLED, FREE]


def test_a_mutable_reference_cannot_hide_a_dependence():
    def through_reference(z):
        reference = jax.new_ref(jnp.zeros_like(z))
        reference[...] = z[::-1]
        return reference[...] + z

    assert propagate(jax.make_jaxpr(through_reference)(ROWS), [Aligned(0, 3)]) == [COUPLED]
