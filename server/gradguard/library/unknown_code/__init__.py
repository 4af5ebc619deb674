"""What a call to code that we cannot read may do. It never writes a tensor.

calls       the way in; the methods that show an optimizer or a network
forwards    how the graph goes on through such a call
pretrained  what a network's contract adds to that
hooks       the user's forward hooks on the parts of such a network
hand_over   what it may do to the gradients and the state of what it is handed
"""
