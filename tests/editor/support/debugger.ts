import assert from "node:assert/strict";
import * as fs from "node:fs";
import * as vscode from "vscode";
import { eventually } from "./waiting";

interface Message {
  event?: string;
  body: { reason: string; threadId: number; exitCode: number };
}

interface StackTrace {
  stackFrames: { id: number; line: number; source: { path: string } }[];
}

// A run begins with `import torch` under the debugger.
const RUN_PATIENCE_MS = 120_000;

export function launch(attributes: object, options?: vscode.DebugSessionOptions) {
  const configuration = { type: "gradguard", request: "launch", name: "test", ...attributes };
  return vscode.debug.startDebugging(
    vscode.workspace.workspaceFolders?.[0],
    configuration,
    options,
  );
}

export function saveLaunches(...configurations: object[]) {
  const saved = vscode.workspace.getConfiguration("launch", vscode.workspace.workspaceFolders?.[0]);
  return saved.update("configurations", configurations, false);
}

/** Listens to the debug sessions of the tests in the enclosing `describe`. */
export function useDebugger() {
  const events: (Message & { session: vscode.DebugSession })[] = [];
  const adapters = new Set<object>();
  let tracking: vscode.Disposable;

  before(() => {
    tracking = vscode.debug.registerDebugAdapterTrackerFactory("gradguard", {
      createDebugAdapterTracker(session) {
        const tracker = {
          onWillStartSession: () => adapters.add(tracker),
          onWillStopSession: () => adapters.delete(tracker),
          onExit: () => adapters.delete(tracker),
          onDidSendMessage: (message: Message) =>
            adapters.has(tracker) && events.push({ ...message, session }),
        };
        return tracker;
      },
    });
  });
  afterEach(async () => {
    // Until its adapter has stopped, a run can still send an event, a finding or a message.
    await eventually(async () => {
      await Promise.allSettled([vscode.debug.stopDebugging()]); // it may be ending by itself
      assert.deepEqual([adapters.size, vscode.debug.activeDebugSession], [0, undefined]);
    });
    vscode.debug.removeBreakpoints(vscode.debug.breakpoints);
    events.length = 0;
  });
  after(() => void tracking.dispose());

  function next(name: string) {
    return eventually(() => {
      const index = events.findIndex(
        ({ event, session }) => event === name && !(name === "exited" && session.parentSession),
      );
      return events.splice(0, index + 1).at(-1) ?? assert.fail(`no "${name}" event came`);
    }, RUN_PATIENCE_MS);
  }

  async function nextStop() {
    const { session, body } = await next("stopped");
    const { threadId, reason } = body;
    const { stackFrames } = (await session.customRequest("stackTrace", { threadId })) as StackTrace;
    const top = stackFrames[0] ?? assert.fail("the stack is empty");
    const files = stackFrames.map(({ source }) => vscode.Uri.parse(source.path).path);
    const lines = fs.readFileSync(files[0] ?? "", "utf8").split("\n");
    return {
      reason,
      code: lines[top.line - 1]?.trim(),
      files,
      isChild: session.parentSession !== undefined,
      stop: () => vscode.debug.stopDebugging(session),
      resume: () => session.customRequest("continue", { threadId }),
      async evaluate(expression: string) {
        const request = { expression, frameId: top.id, context: "watch" };
        return ((await session.customRequest("evaluate", request)) as { result: string }).result;
      },
    };
  }

  return { nextStop, exitCode: async () => (await next("exited")).body.exitCode };
}
