"""A model of torch's autograd, under guards. It stores and compares sites, and reads no syntax.

Operations make nodes that save memory at a time, writes are logged on the memory, and a backward
walks the graph and compares the two, as torch compares versions.

    graph    the records: memory, writes, nodes, saved slots, derivations
    tape     records the forward
    engine   runs a backward
"""
