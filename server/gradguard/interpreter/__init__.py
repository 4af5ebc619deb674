"""Python's meaning, in the abstract: values, scopes, branches, loops, calls and imports.

There is one state. Each binding carries the guard under which it holds, and `Machine.path` is the
guard of the code that is running. Libraries plug in through `Host`; nothing here knows torch.

    machine, position, budget, passes    `Machine`, and its three bases
    repeated_calls                       stands in for a long call that is made again
    host                                 what a library must provide
    statements, expressions, names       the meaning of each piece of syntax
    exceptions                           those that a program expects
    definitions, functions, classes      `def` and `class`, calls and instances
    frames, modules, outline             scopes and sites; imports, which are run lazily
    values, symbols                      constants; values known only by identity
    choice, condensing                   a value that differs from path to path
    sequences, dictionaries, records     containers
    arithmetic, strings, loops           operators, formatting, and `range` with its kin
    builtins, stdlib, copying            models of Python's own functions
    argument_parser                      and of `argparse`
"""
