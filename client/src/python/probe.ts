/** Asks a Python what it is. */

import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { messageOf, UserError } from "../errors";

export interface Description {
  version: string;
}

const OLDEST_MINOR = 10;
// Generous, since environments on a cluster often live on a slow network file system.
const TIMEOUT_MS = 30_000;

// Also valid in Python 2, so that an old one is refused for its version.
const DESCRIBE = 'import sys; print("%d.%d.%d" % sys.version_info[:3])';
// A file's name does not tell its processor on macOS, nor which C library it needs.
const LOAD_PARSER = `
import sys, importlib.machinery as machinery, importlib.util as util
util.module_from_spec(machinery.PathFinder.find_spec("libcst.native", sys.argv[1:]))
`;
const FIND_TORCH = "import importlib.util; print(importlib.util.find_spec('torch') is not None)";

/**
 * Throws a UserError, worded to follow the program's path, unless it is a Python that is new
 * enough. `cwd` must lie outside the workspace: pyenv's shims obey files in it.
 */
export async function describe(program: string, cwd: string): Promise<Description> {
  const output = await run(program, ["-E", "-S", "-c", DESCRIBE], cwd, process.env);
  const [, version, major, minor] = /^((\d+)\.(\d+)\.\d+)\s*$/m.exec(output) ?? [];
  if (version === undefined) {
    throw new UserError("is not a Python");
  }
  if (major !== "3" || Number(minor) < OLDEST_MINOR) {
    throw new UserError(`is Python ${version}`);
  }
  return { version };
}

/** Whether it can load the compiled parser in libcst's folder, which most quick fixes need. */
export function loadsParser(program: string, libcst: string, cwd: string): Promise<boolean> {
  return run(program, ["-I", "-S", "-c", LOAD_PARSER, libcst], cwd, process.env).then(
    () => true,
    () => false,
  );
}

/** Looks for torch without importing it, which takes seconds. */
export async function hasTorch(
  program: string,
  cwd: string,
  env: NodeJS.ProcessEnv,
): Promise<boolean> {
  return /^True\s*$/m.test(await run(program, ["-c", FIND_TORCH], cwd, env));
}

async function run(
  program: string,
  args: string[],
  cwd: string,
  env: NodeJS.ProcessEnv,
): Promise<string> {
  try {
    return (await promisify(execFile)(program, args, { cwd, env, timeout: TIMEOUT_MS })).stdout;
  } catch (error) {
    const { code, killed, stderr } = error as { code?: unknown; killed?: boolean; stderr?: string };
    if (code === "ENOENT") {
      throw new UserError("does not exist");
    }
    const status = typeof code === "number" ? `exit status ${code}` : messageOf(code ?? error);
    const cause = stderr?.trim().split("\n")[0] || status;
    throw new UserError(killed ? "does not answer" : `does not start (${cause})`);
  }
}
