/** The debug type `gradguard`: the bundled debugpy, running the program under the tracer. */

import { isUtf8 } from "node:buffer";
import { randomUUID } from "node:crypto";
import * as fs from "node:fs";
import * as path from "node:path";
import * as vscode from "vscode";
import type { Bundle } from "../bundle";
import { UserError } from "../errors";
import { notify, reportingErrors } from "../notifications";
import type { Interpreters } from "../python/interpreters";
import { RUN_WRITE } from "../server/protocol";
import type { Server } from "../server/server";
import { parseEnvFile } from "./envFile";
import {
  type CheckedLaunch,
  checked,
  DEBUG_TYPE,
  type DebugpyLaunch,
  environmentOf,
  forChild,
  forDebugpy,
  isChild,
  type Launch,
  type Stop,
  type Variables,
} from "./launch";
import { launchOf } from "./scripts";
import { activeScript, launchOn, requireTrust } from "./starting";

export function registerDebugType(
  bundle: Bundle,
  interpreters: Interpreters,
  server: Server,
  recordFolder: string,
): vscode.Disposable {
  async function resolve(
    folder: vscode.WorkspaceFolder | undefined,
    configuration: Launch,
  ): Promise<DebugpyLaunch> {
    requireTrust();
    const launch = checked(configuration, folder?.uri.fsPath, path);
    for (const needed of [launch.program, launch.cwd]) {
      if (needed && !fs.existsSync(needed)) {
        throw new UserError(`${needed} does not exist.`);
      }
    }
    const inherited = environmentOf(terminalVariables(launch, folder), process.env);
    const fromFile = readEnvFile(launch, folder, environmentOf(launch.env, inherited));
    const env = environmentOf({ ...fromFile, ...launch.env }, inherited);
    return forDebugpy(launch, {
      paths: path,
      inherited,
      fromFile,
      python: (await interpreters.forRun(folder, launch.python, env)).path,
      bundle,
      record: path.join(recordFolder, `${randomUUID()}.jsonl`),
      stop: await stopOf(launch, server),
    });
  }

  return vscode.Disposable.from(
    vscode.debug.registerDebugConfigurationProvider(DEBUG_TYPE, {
      resolveDebugConfiguration(_folder, configuration) {
        if (!configuration.type) {
          // F5 with no launch.json comes with an empty configuration.
          return reportingErrors(() => ({ ...configuration, ...launchOn(activeScript()) }));
        }
        return isChild(configuration) ? forChild(configuration) : configuration;
      },
      resolveDebugConfigurationWithSubstitutedVariables: (folder, configuration) =>
        isChild(configuration)
          ? configuration
          : reportingErrors(() => resolve(folder, configuration)),
    }),
    vscode.debug.registerDebugConfigurationProvider(
      DEBUG_TYPE,
      { provideDebugConfigurations: () => [launchOf("${file}", "Current file")] },
      vscode.DebugConfigurationProviderTriggerKind.Dynamic,
    ),
    vscode.debug.registerDebugAdapterDescriptorFactory(DEBUG_TYPE, {
      createDebugAdapterDescriptor: ({ configuration }) =>
        isChild(configuration)
          ? new vscode.DebugAdapterServer(configuration.connect.port, configuration.connect.host)
          : new vscode.DebugAdapterExecutable((configuration as DebugpyLaunch).python, [
              bundle.debugAdapter,
            ]),
    }),
  );
}

/** By now VS Code has saved the files, so the write is looked for in what will run. */
async function stopOf({ stopAtWrite }: Launch, server: Server): Promise<Stop | undefined> {
  if (!stopAtWrite) {
    return undefined;
  }
  const { id, write } = stopAtWrite;
  const now = await server
    .request(RUN_WRITE, { id, file: write.file, line: write.line })
    .catch(() => null);
  if (now && now.line === null) {
    const place = `line ${write.line} of ${path.basename(write.file)}`;
    throw new UserError(
      `The write that was on ${place} is gone. Start a new run to check the code.`,
    );
  }
  return { write: { ...write, line: now?.line ?? write.line }, story: now?.story ?? [] };
}

function readEnvFile(
  launch: CheckedLaunch,
  folder: vscode.WorkspaceFolder | undefined,
  known: NodeJS.ProcessEnv,
): Record<string, string> {
  const root = folder?.uri.fsPath;
  const setting = vscode.workspace.getConfiguration("python", folder).get<unknown>("envFile");
  const usual = root && (typeof setting === "string" ? setting : ".env");
  const name = launch.envFile ?? usual?.replaceAll("${workspaceFolder}", () => root ?? "");
  if (!name) {
    return {};
  }
  const file = path.resolve(root ?? launch.cwd, name);
  // `.env` is also a common name for a virtual environment.
  if (!fs.statSync(file, { throwIfNoEntry: false })?.isFile()) {
    if (launch.envFile) {
      notify("warning", `The envFile ${file} is not there. The run starts without it.`);
    }
    return {};
  }
  const bytes = fs.readFileSync(file);
  if (!isUtf8(bytes)) {
    notify("warning", `${file} is not saved as UTF-8. The run starts without it.`);
    return {};
  }
  const { variables, badLines } = parseEnvFile(bytes, known);
  if (badLines.length > 0) {
    notify("warning", `Line ${badLines[0]} of ${file} is not NAME=value, and is left out.`);
  }
  return variables;
}

/** What the terminal adds. The program gets it from there; the search for torch needs it too. */
function terminalVariables(launch: Launch, folder: vscode.WorkspaceFolder | undefined): Variables {
  if ((launch.console ?? "integratedTerminal") !== "integratedTerminal") {
    return {};
  }
  const system = { win32: "windows", darwin: "osx" }[process.platform as string] ?? "linux";
  const given = vscode.workspace.getConfiguration("terminal.integrated.env").get<Variables>(system);
  const substituted = (value: string) =>
    value
      .replaceAll("${workspaceFolder}", () => folder?.uri.fsPath ?? "")
      .replace(/\$\{env:(\w+)\}/g, (_, name: string) => process.env[name] ?? "");
  const entries = Object.entries(given ?? {});
  return Object.fromEntries(
    entries.map(([name, value]) => [name, typeof value === "string" ? substituted(value) : null]),
  );
}
