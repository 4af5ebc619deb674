import * as path from "node:path";

/** Where scripts/package.py puts the Python code that the extension carries. */
export interface Bundle {
  root: string;
  serverScript: string;
  tracerScript: string;
  /** Holds `gradguard` and nothing else, since the user's Python imports from it. */
  package: string;
  libraries: string;
  debugAdapter: string;
}

export function bundleOf(extensionPath: string): Bundle {
  const root = path.join(extensionPath, "bundled");
  return {
    root,
    serverScript: path.join(root, "start_server.py"),
    tracerScript: path.join(root, "start_tracer.py"),
    package: path.join(root, "package"),
    libraries: path.join(root, "libraries"),
    debugAdapter: path.join(root, "debugger", "debugpy", "adapter"),
  };
}
