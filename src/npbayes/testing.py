"""Simulation tests for your own models and samplers."""

from npbayes.inference.calibration.joint import joint_distribution_test
from npbayes.inference.calibration.ranks import simulation_based_calibration
from npbayes.inference.calibration.verdict import Verdict

__all__ = ["Verdict", "joint_distribution_test", "simulation_based_calibration"]
