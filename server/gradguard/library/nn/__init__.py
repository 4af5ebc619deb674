"""`torch.nn`, and the other parts of torch that call or wrap tensor operations.

module              `nn.Module`: members, parameters, hooks, train and eval
containers          `Sequential`, `ModuleList` and the wrappers, `torch.compile` included
layers              `Linear`, `ReLU` and the rest, built from the op table
custom_functions    `autograd.Function` and `functional_call`
incoming_gradients  who else holds the gradient that a Function's `backward` gets
checkpoints         `torch.utils.checkpoint`
transforms          `grad`, `vmap` and their kin in `torch.func`
distributed         collectives, and DDP's broadcast of buffers
distributions       `torch.distributions`
"""
