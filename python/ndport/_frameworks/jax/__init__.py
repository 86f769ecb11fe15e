"""JAX's hooks."""

from ndport._frameworks.jax.arrays import axes as axes
from ndport._frameworks.jax.arrays import device_of as device_of
from ndport._frameworks.jax.arrays import host_importer as host_importer
from ndport._frameworks.jax.arrays import write as write
from ndport._frameworks.jax.call import trace as trace
