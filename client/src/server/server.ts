import * as vscode from "vscode";
import { DidChangeConfigurationNotification, type RequestType, State } from "vscode-languageclient";
import type { Bundle } from "../bundle";
import { messageOf, UserError } from "../errors";
import { type Actions, command, notify, remedy } from "../notifications";
import type { Interpreter, Interpreters } from "../python/interpreters";
import { Connection } from "./connection";
import { STATUS, type Status } from "./protocol";

/** A server that dies twice within this time is not started a third time unasked. */
const CRASH_WINDOW_MS = 60_000;
const RECOVERY: Actions = {
  "Show log": command("gradguard.showLog"),
  Restart: command("gradguard.restart"),
};

/** The language server's life: finding its Python, starting, restarting and stopping it. */
export class Server {
  private readonly statusChanged = new vscode.EventEmitter<Status>();
  readonly onDidChangeStatus = this.statusChanged.event;
  private readonly started = new vscode.EventEmitter<void>();
  readonly onDidStart = this.started.event;
  private running: { connection: Connection; interpreter: Interpreter } | undefined;
  private failure = "The server has not started.";
  private lastCrash = -Infinity;
  /** Starts and stops wait for each other here, so that there is never a second server. */
  private transitions = Promise.resolve();

  constructor(
    private readonly bundle: Bundle,
    private readonly interpreters: Interpreters,
    private readonly log: vscode.LogOutputChannel,
  ) {}

  get interpreter(): Interpreter | undefined {
    return this.running?.interpreter;
  }

  /** Starts the server, unless it already runs on the Python that would be chosen now. */
  start(): Promise<void> {
    return this.inTurn(async () => {
      const interpreter = await this.interpreters.forServer();
      if (interpreter.path !== this.interpreter?.path) {
        await this.shutDown();
        await this.launch(interpreter);
      }
    });
  }

  stop(): Promise<void> {
    return this.inTurn(() => this.shutDown());
  }

  restart(): Promise<void> {
    void this.stop();
    return this.start();
  }

  /** Has the server ask for its settings again. One that starts later asks anyway. */
  async reloadSettings(): Promise<void> {
    const connection = await this.connection().catch(() => undefined);
    await connection?.sendNotification(DidChangeConfigurationNotification.type, { settings: null });
  }

  /** Waits for a start that is under way; throws if there is no server. */
  async connection(): Promise<Connection> {
    await this.transitions;
    if (!this.running) {
      throw new UserError(this.failure);
    }
    return this.running.connection;
  }

  async request<Params extends object, Result>(
    type: RequestType<Params, Result, void>,
    params: Params,
  ): Promise<Result> {
    return (await this.connection()).sendRequest<Result>(type.method, params);
  }

  private inTurn(transition: () => Promise<void>): Promise<void> {
    this.transitions = this.transitions.then(transition).catch(async (error: unknown) => {
      await this.shutDown();
      if (error instanceof UserError) {
        this.fail(error.message, { ...remedy(error), ...RECOVERY });
      } else {
        this.log.error(messageOf(error));
        this.fail("The server did not start. The log says why.", RECOVERY);
      }
    });
    return this.transitions;
  }

  private async launch(interpreter: Interpreter): Promise<void> {
    const { path, version, source } = interpreter;
    this.log.info(`Starting the server on ${path} (Python ${version}, from ${source}).`);
    const connection = new Connection(path, this.bundle, this.log);
    this.running = { connection, interpreter };
    this.statusChanged.fire({ state: "busy", findings: 0, message: "starting" });
    connection.onNotification(STATUS, (status) => this.statusChanged.fire(status));
    connection.onDidChangeState(({ oldState, newState }) => {
      if (newState === State.Running) {
        this.statusChanged.fire({ state: "idle", findings: 0, message: "" });
      } else if (oldState === State.Running && this.running?.connection === connection) {
        void this.crashed();
      }
    });
    await connection.start();
    this.started.fire();
  }

  private async crashed(): Promise<void> {
    const again = Date.now() - this.lastCrash < CRASH_WINDOW_MS;
    this.lastCrash = Date.now();
    if (again) {
      await this.stop();
      this.fail("The server keeps stopping. The log may say why.", RECOVERY);
    } else {
      await this.restart();
    }
  }

  private async shutDown(): Promise<void> {
    const connection = this.running?.connection;
    this.running = undefined;
    try {
      await connection?.dispose();
    } catch (error) {
      this.log.warn(`The server did not stop in order: ${messageOf(error)}`);
    }
  }

  private fail(message: string, actions: Actions): void {
    this.failure = message;
    this.log.error(message);
    this.statusChanged.fire({ state: "error", findings: 0, message });
    notify("error", message, actions);
  }
}
