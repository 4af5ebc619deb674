"""The language server.

An edit travels `documents` -> `scheduler` -> `buffers` (does it parse?) -> the analysis, on the
`worker` thread -> `view` (what to show) -> `diagnostics`. Every other request reads that view.

    server, protocol, session, client     messages, the connection, and the client's abilities
    options, project, listing, importers  settings, and which files an edit makes stale
    uris, columns, locations, shifting    between the client's positions and the checker's
    hover, timeline, explain, requests    what the user asks about a finding; `links` in the answers
    backwards, lenses                     how well each backward was followed
    gradient_map                          the map of a file or a run, for the client's view
    actions, edits, fixing                quick fixes
    runs, programs                        findings of runs, and the script for a new one
    workspace_check, status               "Check workspace"; the status bar
"""
