"""The `gradguard` command.

main                                 picks the subcommand
check, check_options, fix, formats/  `gradguard check`
explain, run                         `gradguard explain` and `gradguard run`
gradient_map                         `gradguard map`
console                              standard output and standard error
"""
