"""How much source is read. Each limit is far above real code; past it a file is refused."""

MAX_CODE_BYTES = 4_000_000  # of a Python file, or of a notebook's code cells together
MAX_NOTEBOOK_BYTES = 200_000_000  # outputs included
MAX_TREE_DEPTH = 1_000  # each `elif`, and each operator or call in a chain, is one level

# Of one of Hydra's files, and of the files that name each other as defaults.
MAX_SETTINGS_BYTES = 200_000
MAX_SETTINGS_DEPTH = 8

# Of one statement in syntax that the running Python lacks. libcst's parser has no guard of its own.
MAX_LOWERED_TOKENS = 1_000
MAX_LOWERED_BRACKETS = 20

# A syntax tree takes about 30 bytes for each character of source.
CACHED_CHARACTERS = 2_000_000
