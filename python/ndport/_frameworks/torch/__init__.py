"""torch's hooks."""

from ndport._frameworks.torch.autograd import differentiate as differentiate
from ndport._frameworks.torch.library import register as register
from ndport._frameworks.torch.library import trace as trace
from ndport._frameworks.torch.modes import records as records
from ndport._frameworks.torch.tensors import *
