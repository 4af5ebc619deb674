/** The extension that runs one window's tests in the extension host. */

import * as fs from "node:fs";
import { format } from "node:util";
import Mocha from "mocha";
import { assignment, type Outcome } from "../assignment";

const TEST_TIMEOUT_MS = 300_000;
const PROCESS_ERRORS = ["uncaughtException", "unhandledRejection"];

export function activate(): void {
  const { tests, grep, output, outcome } = assignment();
  const print = (...parts: unknown[]) => fs.appendFileSync(output, `${format(...parts)}\n`);
  const finish = (result: Outcome) => {
    fs.writeFileSync(`${outcome}.part`, JSON.stringify(result));
    fs.renameSync(`${outcome}.part`, outcome);
  };

  Object.assign(Mocha.reporters.Base, { consoleLog: print });
  const mocha = new Mocha({ timeout: TEST_TIMEOUT_MS, slow: 0, color: false, grep });
  const host: NodeJS.EventEmitter = process;
  const ownListeners = PROCESS_ERRORS.flatMap((event) => host.listeners(event));
  try {
    const runner = mocha.addFile(tests).run((failed) => {
      finish({ passed: runner.stats?.passes ?? 0, failed });
    });
    // The process is shared with VS Code's own extensions, whose stray errors are no test's fault.
    for (const event of PROCESS_ERRORS) {
      const added = host.listeners(event).filter((listener) => !ownListeners.includes(listener));
      added.forEach((listener) => host.off(event, listener as () => void));
    }
  } catch (error) {
    print(error);
    finish({ passed: 0, failed: 1 });
  }
}
