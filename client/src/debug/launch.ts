/** Turns a `gradguard` launch configuration into the one that debugpy needs. */

import type { PlatformPath } from "node:path";
import type { Bundle } from "../bundle";
import { UserError } from "../errors";

export const DEBUG_TYPE = "gradguard";

export type Variables = Record<string, string | null>;

/** The nth time that a line writes, as the tracer counts it. */
export interface Write {
  file: string;
  line: number;
  site: string;
  hit: number;
}

export interface Stop {
  write: Write;
  story: string[];
}

/** A configuration as the user writes it. Attributes that only debugpy knows pass through. */
export interface Launch {
  type: string;
  name: string;
  request: string;
  program?: string;
  module?: string;
  /** A string is for the terminal's shell to split and expand. */
  args?: string[] | string;
  cwd?: string;
  env?: Variables;
  envFile?: string;
  python?: string;
  checkNan?: boolean;
  map?: boolean;
  noDebug?: boolean;
  rules?: object[];
  /** Set by a rerun: the finding, and its write in the code as it was then. */
  stopAtWrite?: { id: string; write: Write };
  [attribute: string]: unknown;
}

export type CheckedLaunch = Launch & { cwd: string };

export interface DebugpyLaunch extends CheckedLaunch {
  python: string;
  /** For the client itself, which gets the configuration back with the session. */
  gradguard: { original: CheckedLaunch; record: string };
}

/** debugpy asks for a session like this for each Python process that the program starts. */
export interface ChildLaunch extends Launch {
  connect: { host: string; port: number };
}

export interface Surroundings {
  paths: PlatformPath;
  /** The variables that the program gets in any case, and those of its `envFile`. */
  inherited: NodeJS.ProcessEnv;
  fromFile: Record<string, string>;
  python: string;
  bundle: Pick<Bundle, "tracerScript" | "package">;
  /** The file to which the run appends its findings. */
  record: string;
  stop?: Stop;
}

/** Refuses what cannot run, and makes `program` and `cwd` absolute. */
export function checked(
  launch: Launch,
  folder: string | undefined,
  paths: PlatformPath,
): CheckedLaunch {
  checkShape(launch);
  const base = folder ?? paths.dirname(launch.program ?? ".");
  const cwd = paths.resolve(base, launch.cwd ?? ".");
  return { ...launch, cwd, program: launch.program && paths.resolve(cwd, launch.program) };
}

export function forDebugpy(launch: CheckedLaunch, around: Surroundings): DebugpyLaunch {
  const { program, module = "", args, checkNan, map, rules = [], ...rest } = launch;
  const { paths, bundle, record, stop } = around;
  // Without a report of ours, a run that is stopped would leave a temporary one behind.
  const options = ["--report", reportBeside(record)];
  options.push(...(checkNan ? ["--check-nan"] : []), ...(map ? ["--map"] : []));
  const target = [...options, ...(program ? [program] : ["-m", module])];
  return {
    console: "integratedTerminal",
    ...rest,
    python: around.python,
    program: bundle.tracerScript,
    args: args || [],
    env: {
      ...variablesOf(launch, around),
      GRADGUARD_ARGUMENTS: JSON.stringify(target),
      GRADGUARD_RECORD: record,
      ...(stop && {
        GRADGUARD_STOP_AT: JSON.stringify(stop.write),
        GRADGUARD_STOP_STORY: storyAt(stop),
      }),
      PYDEVD_LOAD_NATIVE_LIB: "0", // it is for attaching to running threads, and is not bundled
    },
    rules: [
      { path: bundle.tracerScript, include: false },
      { path: paths.join(bundle.package, "gradguard", "**"), include: false },
      ...rules,
    ],
    gradguard: { original: launch, record },
  };
}

export function reportBeside(record: string): string {
  return `${record}.report.json`;
}

export function isChild(launch: Launch): launch is ChildLaunch {
  return launch.request === "attach" && "subProcessId" in launch && "gradguard" in launch;
}

/** Without the user's texts, in which VS Code would now look for `${...}` a second time. */
export function forChild(launch: ChildLaunch): ChildLaunch {
  const { record } = (launch as Launch as DebugpyLaunch).gradguard;
  return { ...launch, env: undefined, gradguard: { record } };
}

/** The variables that the program will see. */
export function environmentOf(
  changes: Variables | undefined,
  inherited: NodeJS.ProcessEnv,
): NodeJS.ProcessEnv {
  const entries = Object.entries({ ...inherited, ...changes });
  return Object.fromEntries(entries.map(([name, value]) => [name, value ?? undefined]));
}

/** As in Python's debugger, `env` wins over the file, but search paths add up. */
function variablesOf({ env = {} }: Launch, { fromFile, inherited, paths }: Surroundings) {
  const variables = { ...fromFile, ...env };
  for (const [name, value] of Object.entries(variables)) {
    if (value && /^(PYTHONPATH|PATH|Path)$/.test(name)) {
      const inheritedName = Object.keys(inherited).find(
        (it) => it.toUpperCase() === name.toUpperCase(),
      );
      const parts = [fromFile[name], env[name], inherited[inheritedName ?? name]];
      variables[name] = parts.filter(Boolean).join(paths.delimiter);
    }
  }
  return variables;
}

function storyAt({ story }: Stop): string {
  return ["This line is about to overwrite the tensor.", "", ...story].join("\n");
}

// launch.json is only warned about, so its values can be of any type.
function checkShape(launch: Record<string, unknown>): void {
  if (launch.request !== "launch") {
    throw new UserError('"request" must be "launch": a run has to be watched from its start.');
  }
  if (Boolean(launch.program) === Boolean(launch.module)) {
    throw new UserError('The launch configuration needs either "program" or "module".');
  }
  for (const name of ["program", "module", "cwd", "python", "envFile"]) {
    if (launch[name] !== undefined && typeof launch[name] !== "string") {
      throw new UserError(`"${name}" in the launch configuration must be a string.`);
    }
  }
  for (const name of ["checkNan", "map"]) {
    if (launch[name] !== undefined && typeof launch[name] !== "boolean") {
      throw new UserError(`"${name}" in the launch configuration must be true or false.`);
    }
  }
  const { args = [], env = {} } = launch;
  if (![args].flat().every((arg) => typeof arg === "string")) {
    throw new UserError(
      '"args" in the launch configuration must be a string or a list of strings.',
    );
  }
  if (typeof env !== "object" || env === null || Array.isArray(env)) {
    throw new UserError('"env" in the launch configuration must be an object.');
  }
}
