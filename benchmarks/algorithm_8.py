"""Neal's (2000) algorithm 8 for `user_models.points`. It shares no code with the library, and so can judge it."""

import numba
import numpy as np

_MEAN, _SD, _EFFECT_SD = -5.0, 2.0, 2.0
_NUM_AUXILIARY = 3


@numba.njit
def _log_likelihood(study: np.ndarray, baseline: float, effect: float) -> float:
    treated, control, treated_events, control_events = study
    total = treated_events * (baseline + effect) - treated * np.logaddexp(0.0, baseline + effect)
    return total + control_events * baseline - control * np.logaddexp(0.0, baseline)


@numba.njit
def _total(studies: np.ndarray, baselines: np.ndarray, effect: float) -> float:
    return sum([_log_likelihood(studies[i], baselines[i], effect) for i in range(len(studies))])


@numba.njit
def _reseat(rng: np.random.Generator, studies: np.ndarray, baselines: np.ndarray, effect: float, i: int) -> None:
    """A cluster is the studies that share a baseline, so each other study offers its own with a weight of 1."""
    others, fresh = np.delete(baselines, i), rng.normal(_MEAN, _SD, _NUM_AUXILIARY)
    if baselines[i] not in others:
        fresh[0] = baselines[i]
    offers = np.concatenate((others, fresh))
    odds = np.array([_log_likelihood(studies[i], offer, effect) for offer in offers])
    odds[len(others) :] -= np.log(_NUM_AUXILIARY)
    cumulative = np.cumsum(np.exp(odds - odds.max()))
    baselines[i] = offers[np.searchsorted(cumulative, rng.random() * cumulative[-1])]


@numba.njit
def counts(rng: np.random.Generator, studies: np.ndarray, num_sweeps: int) -> np.ndarray:
    """Return the number of clusters after each sweep. A study's row has both arms' sizes, and then their events."""
    baselines, effect, found = np.full(len(studies), _MEAN), 0.0, np.zeros(num_sweeps)
    for sweep in range(num_sweeps):
        for i in range(len(studies)):
            _reseat(rng, studies, baselines, effect, i)
        for atom in np.unique(baselines):
            offer = atom + rng.normal(0.0, 0.2 if sweep % 2 else 1.0)
            moved = np.where(baselines == atom, offer, baselines)
            gain = _total(studies, moved, effect) - _total(studies, baselines, effect)
            if np.log(rng.random()) < gain + ((atom - _MEAN) ** 2 - (offer - _MEAN) ** 2) / (2 * _SD**2):
                baselines = moved
        offer = effect + rng.normal(0.0, 0.25)
        gain = _total(studies, baselines, offer) - _total(studies, baselines, effect)
        if np.log(rng.random()) < gain + (effect**2 - offer**2) / (2 * _EFFECT_SD**2):
            effect = offer
        found[sweep] = len(np.unique(baselines))
    return found
