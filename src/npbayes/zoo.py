"""What a new ready model is built from."""

from npbayes.inference.generic.result import GenericFit
from npbayes.inference.kernels import MarkovKernel
from npbayes.inference.serialization import registered
from npbayes.inference.zoo import ZooModel

__all__ = ["GenericFit", "MarkovKernel", "ZooModel", "registered"]
