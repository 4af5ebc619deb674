"""What the rules build their messages from.

phrases   the user's code, names and places, in words
snippets  shortens code to one line
story     a finding's events in order, as related places and as a timeline
needs     why an operation needs the tensor that it saves
broadcast DistributedDataParallel's broadcast of buffers, and its cures
"""
