"""Findings as text for people and as JSON for programs. The checker and the tracer share both.

text, excerpt, terminal   the report on a terminal
hover, markdown           the editor's hovers, hints and lenses
brief                     a finding in the debugger's box
backwards                 how well each backward was followed
json_report               the public JSON format
map_report                the gradient map, as text and as JSON
places                    how files and positions are named
"""
