"""Torch's API, and the frameworks on top of it, in terms of the autograd model.

Imports point down this list:

    host                        answers the interpreter's questions about code that it cannot read
    catalogue                   finds the model of a dotted name, such as `torch.nn.Linear`
    contract_models/            carries out the contracts of installed packages
    frameworks/, unknown_code/  Lightning, Accelerate, `Trainer`; calls that have no model
    repetitions                 stands in for a long call that is made again
    training/                   optimizers, schedulers, clipping and data loaders
    nn/                         modules, layers, custom Functions and distributions
    exposure                    what code that was not followed could reach
    tensor/, modes              tensors and their operations; grad modes and autocast
    state, naming               what torch keeps for a program; what the user calls a value
    name_guesses, contracts/    everything that is guessed from a name; what packages do, as data
"""
