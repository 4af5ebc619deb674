"""Tensors, and the operations on them.

tensors, tensor_api, indexing   the value; its methods, attributes and operators; `x[i]`
op_table, op_dispatch           what each operation saves, views and writes; the row for a call
operations                      applies a row to the autograd model
devices                         where a tensor is, and whether CUDA's own kernels run
derivations, provenance         what each value was computed from; the cuts on its way
operands                        finds the tensors in a value
factories                       functions that make tensors
geometry, shapes                sizes and strides, where they are constants
backward, grad_attribute        `backward()` and `autograd.grad`; `tensor.grad`
numpy_arrays                    arrays that share a tensor's memory
roles                           unknown values that are used as tensors or networks
"""

# A tensor's methods and the operations that return tensors import each other. Starting with the
# classes lets every other module import what it needs in any order.
from gradguard.library.tensor import tensors as tensors
