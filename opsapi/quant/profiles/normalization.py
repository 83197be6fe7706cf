"""Normalizations and softmaxes."""

from opsapi.quant.profiles.family import family

__all__: list[str] = []

family("batch_norm", "BatchNormalization", {})
