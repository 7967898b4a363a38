import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from fitting import assert_means
from scipy import stats

from npbayes.priors.components.normal_matrix import FullNormal
from npbayes.priors.components.triangular import RootNormal, WishartRoot, inverse_root, solve_transposed


@pytest.mark.parametrize("size", [1, 4, 9])
def test_roots_and_solutions(size):
    rng = np.random.default_rng(0)
    factors, vectors = rng.normal(size=(2, 3, size, 20)), rng.normal(size=(2, 3, size))
    root = np.asarray(jax.jit(inverse_root)(factors @ factors.mT))
    np.testing.assert_allclose(root, np.linalg.cholesky(np.linalg.inv(factors @ factors.mT)), atol=1e-5)
    solved = jax.jit(solve_transposed)(root, vectors)
    np.testing.assert_allclose(np.einsum("...i,...ij->...j", solved, root), vectors, atol=1e-4)


def test_the_two_distributions_are_the_usual_ones():
    @jax.jit
    def simulate(key):
        roots = WishartRoot(5.5, 3).sample(key, (4000,))
        rows = RootNormal(roots[0]).sample(key, (4000,))
        usual = dist.WishartCholesky(5.5, scale_tril=np.eye(3)).log_prob(roots[:5])
        return roots, rows, WishartRoot(5.5, 3).log_prob(roots[:5]), usual, RootNormal(roots[0]).log_prob(rows)

    roots, rows, ours, usual, log_densities = jax.device_get(simulate(jax.random.key(0)))
    covariance = np.linalg.inv(roots[0] @ roots[0].T)
    np.testing.assert_allclose(ours, usual, atol=1e-4)
    np.testing.assert_allclose(log_densities, stats.multivariate_normal(cov=covariance).logpdf(rows), atol=1e-4)
    assert_means((roots @ roots.mT)[None], 5.5 * np.eye(3))
    assert_means((rows[:, :, None] * rows[:, None])[None], covariance)


def test_lapack_never_gets_a_batch():
    family = FullNormal(0.1, 12.0, 9)

    def draw(key, x):
        return family.draw(key, family.summarise(x, np.arange(40) % 5, 5))

    text = jax.jit(jax.vmap(draw)).lower(jax.random.split(jax.random.key(0), 7), np.ones((7, 40, 9))).as_text()
    calls = [line.rsplit("->")[-1] for line in text.splitlines() if "@lapack_" in line]
    assert calls
    assert all(call.count("x") <= 2 for call in calls), calls
