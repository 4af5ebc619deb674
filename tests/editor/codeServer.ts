/** A real VS Code, served on the loopback address, with all of its state in one folder. */

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import * as fs from "node:fs";
import * as path from "node:path";
import { eventually } from "./support/waiting";

const USER_SETTINGS = {
  "chat.disableAIFeatures": true,
  "debug.saveBeforeStart": "none",
  "extensions.ignoreRecommendations": true,
  "files.autoSave": "off",
  "git.enabled": false,
  "remote.autoForwardPorts": false,
  "security.workspace.trust.startupPrompt": "never",
  // --disable-telemetry does not reach the built-in extensions.
  "telemetry.telemetryLevel": "off",
  "json.schemaDownload.enable": false,
  "terminal.integrated.gpuAcceleration": "off",
  "window.autoDetectColorScheme": false,
  "workbench.colorTheme": "Dark Modern",
  "workbench.quickOpen.closeOnFocusLost": false,
  "workbench.reduceMotion": "on",
  "workbench.secondarySideBar.defaultVisibility": "hidden",
  "workbench.startupEditor": "none",
};

export class CodeServer {
  /** The PATH that it runs with. conda-forge's code-server needs the Node beside it. */
  readonly path: string;
  private readonly extensions: string;

  constructor(
    private readonly program: string,
    private readonly home: string,
  ) {
    this.path = [path.dirname(program), process.env.PATH].join(path.delimiter);
    this.extensions = path.join(home, "extensions");
  }

  /** The driver goes first: VS Code adopts the folders that it finds at its first start. */
  install(vsix: string, driverManifest: string, driverScript: string): void {
    const driver = path.join(this.extensions, "gradguard-tests.driver-1.0.0");
    fs.mkdirSync(driver, { recursive: true });
    fs.copyFileSync(driverManifest, path.join(driver, "package.json"));
    fs.writeFileSync(
      path.join(driver, "main.js"),
      `module.exports = require(${JSON.stringify(driverScript)});`,
    );
    // conda-forge's start script splits its arguments at spaces.
    const copy = path.join(this.home, "gradguard.vsix");
    fs.copyFileSync(vsix, copy);
    execFileSync(this.program, [...this.folderFlags("installing"), "--install-extension", copy], {
      env: this.environment({}),
    });
  }

  /** `variables` reach the extension host. */
  async start(name: string, asksForTrust: boolean, variables: NodeJS.ProcessEnv) {
    const user = path.join(this.home, name, "User");
    fs.mkdirSync(user, { recursive: true });
    fs.writeFileSync(path.join(user, "settings.json"), JSON.stringify(USER_SETTINGS));
    const flags = [
      ...this.folderFlags(name),
      ...["--auth", "none", "--bind-addr", "127.0.0.1:0"],
      ...["--disable-telemetry", "--disable-update-check", "--disable-proxy"],
      ...(asksForTrust ? [] : ["--disable-workspace-trust"]),
    ];
    const server = spawn(this.program, flags, { env: this.environment(variables), detached: true });
    let log = "";
    for (const stream of [server.stdout, server.stderr]) {
      stream.on("data", (data: Buffer) => (log += data.toString()));
    }
    const stop = () => {
      process.off("exit", stop);
      if (server.pid !== undefined && server.exitCode === null) {
        process.kill(-server.pid, "SIGKILL");
      }
    };
    process.on("exit", stop);
    const address = await eventually(
      () =>
        /listening on http:\/\/([\d.:]+)/.exec(log)?.[1] ??
        assert.fail(`code-server did not start:\n${log}`),
    );
    return { address, stop, log: () => log };
  }

  private folderFlags(name: string): string[] {
    return ["--user-data-dir", path.join(this.home, name), "--extensions-dir", this.extensions];
  }

  private environment(variables: NodeJS.ProcessEnv): NodeJS.ProcessEnv {
    // In VS Code's own terminal, these would send the commands to that VS Code.
    const inherited = Object.entries(process.env).filter(([name]) => !name.startsWith("VSCODE_"));
    return {
      ...Object.fromEntries(inherited),
      PATH: this.path,
      VSCODE_CLI: "1", // else a login shell's variables replace these
      OMP_NUM_THREADS: "1",
      EXTENSIONS_GALLERY: "{}",
      XDG_CONFIG_HOME: path.join(this.home, "config"),
      XDG_DATA_HOME: path.join(this.home, "share"),
      VIRTUAL_ENV: undefined,
      CONDA_PREFIX: undefined,
      ...variables,
    };
  }
}
