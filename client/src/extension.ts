import * as vscode from "vscode";
import type { Location } from "vscode-languageclient";
import { bundleOf } from "./bundle";
import { registerDebugType } from "./debug/debugType";
import { Runs } from "./debug/runs";
import { confirmWithRun, debugFile, pickArgs, type RunRequest, runWithMap } from "./debug/starting";
import { showPlace } from "./editors";
import { reportingErrors } from "./notifications";
import { Interpreters } from "./python/interpreters";
import { checkWorkspace } from "./server/checkWorkspace";
import { fixAll } from "./server/fixAll";
import type { MapQuery, TimelineQuery } from "./server/protocol";
import { RunFindings } from "./server/runFindings";
import { Server } from "./server/server";
import { createStatusBar } from "./server/statusBar";
import { MapView } from "./views/mapView";
import { Views } from "./views/views";
import { offerWalkthroughOnce, openExample, openWalkthrough } from "./walkthrough";

let activeServer: Server | undefined;

export function activate(context: vscode.ExtensionContext): void {
  const log = vscode.window.createOutputChannel("gradguard", { log: true });
  const bundle = bundleOf(context.extensionPath);
  const interpreters = new Interpreters(bundle, log);
  const server = new Server(bundle, interpreters, log);
  const media = vscode.Uri.joinPath(context.extensionUri, "client", "media");
  const views = new Views(server, media);
  const map = new MapView(server, media);
  const runFindings = new RunFindings(server, log);
  const runs = new Runs(runFindings, map, log);

  const commands: Record<string, (argument: never) => unknown> = {
    checkWorkspace: () => checkWorkspace(server, log),
    fixAll: () => fixAll(server),
    explainError: () => views.explainError(),
    showRule: (rule?: string) => views.showRule(rule),
    showTimeline: (query?: TimelineQuery) => views.showTimeline(query),
    showMap: (query?: MapQuery) => map.show(query),
    showPlace: (location: Location) => showPlace(location),
    debugFile: (script?: vscode.Uri) => debugFile(script),
    confirmWithRun: (request: RunRequest) => confirmWithRun(request),
    runWithMap: (request?: RunRequest) => runWithMap(request),
    pickArgs,
    rerunToWrite: () => runs.rerunToWrite(),
    clearRunFindings: () => runFindings.clear(),
    showRunReport: () => runs.showReport(),
    showLog: () => log.show(true),
    restart: () => server.restart(),
    openWalkthrough: () => openWalkthrough(context),
    openExample: (name?: string) => openExample(context, name),
  };

  context.subscriptions.push(
    log,
    interpreters,
    views,
    map,
    runs,
    runFindings,
    createStatusBar(server),
    // VS Code clears out old log folders, so a record that a crash leaves there goes too.
    registerDebugType(bundle, interpreters, server, context.logUri.fsPath),
    interpreters.onDidChange(() => server.start()),
    vscode.workspace.onDidChangeConfiguration(async (event) => {
      if (event.affectsConfiguration("gradguard")) {
        await server.reloadSettings();
      }
    }),
    ...Object.entries(commands).map(([name, handler]) =>
      vscode.commands.registerCommand(`gradguard.${name}`, (argument: never) =>
        reportingErrors(() => handler(argument)),
      ),
    ),
  );
  activeServer = server;
  void server.start();
  void offerWalkthroughOnce(context);
}

export async function deactivate(): Promise<void> {
  await activeServer?.stop();
}
