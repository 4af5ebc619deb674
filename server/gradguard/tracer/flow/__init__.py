"""Asks whether each gradient arrives. That is settled in the first rounds of each training loop.

survey               decides when to watch, and tells the parts below what happened
facts                what it has seen of backwards and optimizers
leaves               sets of leaves as bit masks, and where each parameter was made
operators, accesses  see every operator, and each use of `.grad` and `.data`, during the survey
cuts                 follows values from the cut that took them out of the graph
severed, untrained   judge each round
unregistered         finds parameters that a module does not register
refusals             explains the errors that torch raises for these mistakes
piles                finds graphs that pile up, at any time
mapping              builds the gradient map
source               what only the user's source text can tell
"""
