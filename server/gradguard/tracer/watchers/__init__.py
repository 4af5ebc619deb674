"""Watch what recorders cannot see: backward passes, optimizers, gradients, shared memory.

backward, steps              each backward, and each `optimizer.step()`
gradients, gradient_sync     clears, scaling and clipping; what they did to each `.grad`
silent_hazards               reports what the ledger finds in them
steady_loop                  skips those checks while a loop repeats itself
steps_by_hand                `p -= lr * p.grad`, done with no optimizer
aliases, arrays              writes through `.data` and collectives, and through NumPy
checkpoints                  what a checkpoint recomputes inside the backward
nans                         the first gradient that is not finite, with --check-nan
threads                      the program's other threads
"""
