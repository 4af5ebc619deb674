/** The little that gradguard uses of Microsoft's Python extensions, which are optional. */

import * as vscode from "vscode";

export interface PythonExtension {
  /** In words that fit after "from". */
  name: string;
  selected(resource?: vscode.Uri): Promise<string | undefined>;
  onDidSelect(listener: () => void): vscode.Disposable;
}

interface PythonApi {
  environments?: {
    getActiveEnvironmentPath(resource?: vscode.Uri): { path: string };
    resolveEnvironment(path: string): Promise<{ executable: { uri?: vscode.Uri } } | undefined>;
    onDidChangeActiveEnvironmentPath: vscode.Event<unknown>;
  };
}

interface Environment {
  environmentPath: vscode.Uri;
  execInfo?: { run: { executable: string } };
}

interface EnvironmentsApi {
  getEnvironment(resource?: vscode.Uri): Promise<Environment | undefined>;
  resolveEnvironment(path: vscode.Uri): Promise<Environment | undefined>;
  onDidChangeEnvironment: vscode.Event<unknown>;
}

/** The one in which the user selects an interpreter. The other then holds an old choice. */
export async function pythonExtension(): Promise<PythonExtension | undefined> {
  // By `get`, since an experiment turns it on by changing its default.
  const usesNew = vscode.workspace.getConfiguration("python").get("useEnvironmentsExtension");
  return (usesNew === true ? await environmentsExtension() : undefined) ?? classicExtension();
}

async function environmentsExtension(): Promise<PythonExtension | undefined> {
  const api = await activated<EnvironmentsApi>("ms-python.vscode-python-envs");
  return (
    api && {
      name: "the Python Environments extension",
      async selected(resource) {
        const chosen = await api.getEnvironment(resource);
        const resolved =
          chosen && !chosen.execInfo
            ? await api.resolveEnvironment(chosen.environmentPath)
            : chosen;
        return resolved?.execInfo?.run.executable;
      },
      onDidSelect: (listener) => api.onDidChangeEnvironment(listener),
    }
  );
}

async function classicExtension(): Promise<PythonExtension | undefined> {
  const api = (await activated<PythonApi>("ms-python.python"))?.environments;
  return (
    api && {
      name: "the Python extension",
      async selected(resource) {
        const chosen = await api.resolveEnvironment(api.getActiveEnvironmentPath(resource).path);
        return chosen?.executable.uri?.fsPath;
      },
      onDidSelect: (listener) => api.onDidChangeActiveEnvironmentPath(listener),
    }
  );
}

async function activated<Api>(id: string): Promise<Api | undefined> {
  return vscode.extensions.getExtension<Api | undefined>(id)?.activate();
}
