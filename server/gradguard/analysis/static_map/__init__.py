"""The gradient map, as the checker's model has it. It takes an analysis of its own.

file         the way in: runs a file's roots, and joins their maps
root         what one root shows of losses, parameters and optimizers
parameters   finds a root's parameters, with their names and sizes
cuts         the cuts before each loss, and the parameters behind them
places       the user's code at a site
"""

from gradguard.analysis.static_map.file import map_of

__all__ = ["map_of"]
