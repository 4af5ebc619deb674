"""Which files are checked, under which settings, and which findings are shown.

check, workers                    a whole check, spread over processes
discovery, gitignore              the files under a folder
filtering                         applies the settings and the ignore comments
"""
