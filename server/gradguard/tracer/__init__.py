"""Watches a running PyTorch program, from inside its process.

    launch, block, pytest_plugin, ipython   the ways in
    arguments, python_program, command      what `gradguard run` is to start, and the two ways to
    options, activation, children           start a session once torch is imported, in any process
    session, patches, errors                put the parts below into torch, and take them out again
    warning_places                          keeps our wrappers out of torch's warnings
    origins, recorders/, watchers/          see the saves, the writes, and the rest of training
    clock, writes, hidden_writes            the logs of what was seen
    graph, tensors, stacks                  read torch's graph, a tensor's memory, the call stack
    deep_graphs, hook_periods               make it safe to read a deep graph, or one of older torch
    compiling                               the user's lines inside `torch.compile`
    failures, forbidden                     explain an error that torch has raised
    hidden_write_check                      finds writes that torch does not notice
    flow/                                   asks whether each gradient arrives
    events, names, places, text_guesses     the user's lines and names for a hazard
    reporter, filtering, output, progress   tell the user
    report_file                             the JSON report that all processes of a run share
    main_thread                             ends the program from the thread that trains
    debugger, occurrences                   stop on the line, now or in a second run

The ways in do not import torch: a program may set up its environment before it does so itself.
"""
