"""What a training loop uses besides its networks.

optimizers  optimizers, schedulers, clipping and the gradient scaler
given       what an optimizer is given; `generators` tells whether that was read before
ownership   which networks an optimizer updates, when its constructor cannot be read
own_clipper a gradient clipper that the project wrote itself
loaders     data sets and data loaders
"""
