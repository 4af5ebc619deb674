"""The user's source files: reading, parsing, finding and changing them.

workspace, cache, loading, limits       files on disk, with unsaved text laid over them
text, files                             bytes to text; a parsed file and its positions
parsing, nesting                        text to a syntax tree
new_syntax, lowering                    syntax that only a newer Python parses
notebooks, cells                        the .ipynb format; its cells as one tree
imports                                 the file behind an import
pins                                    which torch the project asks for
project_files, hydra_config             the files around it; the settings that Hydra reads
editing, writing                        applying edits, and saving them
"""
