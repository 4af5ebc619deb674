/** How to start a script that the user points at. Knows nothing of VS Code. */

import type { Machine } from "../python/candidates";
import { DEBUG_TYPE, type Launch } from "./launch";

/** Ours first. The others are Python's debugger, and its former name. */
const TYPES = [DEBUG_TYPE, "debugpy", "python"];
const IMPORT = /^[ \t]*(?:from[ \t]+(\.+)|(?:from|import)[ \t]+(\w+))/gm;

export function launchOf(program: string, title: string): Launch {
  return { type: DEBUG_TYPE, request: "launch", name: `gradguard: ${title}`, program };
}

/** Those of launch.json that can be run under the tracer, as configurations of our type. */
export function usableLaunches(saved: unknown): Launch[] {
  const all = Array.isArray(saved) ? (saved as (Launch | null)[]) : [];
  return TYPES.flatMap((type) =>
    all.flatMap((launch) =>
      launch?.type === type &&
      launch.request === "launch" &&
      !JSON.stringify(launch.purpose ?? "").includes("debug-test")
        ? { ...launch, type: DEBUG_TYPE }
        : [],
    ),
  );
}

/** Its own configuration if it has one, else the one for any file. In a package, as a module. */
export function launchFor(
  script: string,
  folder: string | undefined,
  saved: Launch[],
  machine: Machine,
): Launch {
  const own = folder && saved.find((launch) => starts(launch, script, folder, machine));
  if (own) {
    return own;
  }
  const { paths } = machine;
  const general = saved.find(({ program }) => program === "${file}");
  const launch = { ...(general ?? launchOf(script, paths.basename(script))), program: script };
  // It means the script's folder, whichever file is in front.
  const cwd = launch.cwd === "${fileDirname}" ? paths.dirname(script) : launch.cwd;
  const root = importRoot(script, folder, machine);
  if (root === undefined) {
    return { ...launch, cwd };
  }
  const module = paths.relative(root, script).replace(/\.py$/, "").replaceAll(paths.sep, ".");
  return { ...launch, program: undefined, module, cwd: root };
}

/** As its program, as its module, or as the script that it hands to a launcher such as torchrun. */
function starts(launch: Launch, script: string, folder: string, { paths }: Machine): boolean {
  const resolve = (from: string, text: unknown) =>
    typeof text === "string"
      ? paths.resolve(
          from,
          text.replace(/\$\{workspace(?:Folder|Root)\}/g, () => folder),
        )
      : from;
  const cwd = resolve(folder, launch.cwd);
  const isScript = (text: unknown) => paths.relative(resolve(cwd, text), script) === "";
  if (typeof launch.module !== "string") {
    return isScript(launch.program);
  }
  const module = paths.sep + launch.module.replaceAll(".", paths.sep);
  const words = typeof launch.args === "string" ? launch.args.split(/\s+/) : [launch.args].flat();
  return (
    [`${module}.py`, paths.join(module, "__main__.py")].some((end) => script.endsWith(end)) ||
    isScript(words.find((word) => typeof word === "string" && word.endsWith(".py")))
  );
}

/** The folder from which the script's imports count, if they fail when it is run by its path. */
function importRoot(script: string, folder: string | undefined, machine: Machine) {
  const { paths } = machine;
  const imports = [...(machine.read(script) ?? "").matchAll(IMPORT)];
  const names = new Set(imports.map(([, , name]) => name));
  const here = paths.dirname(script);
  const isPackage = (place: string) => machine.isFile(paths.join(place, "__init__.py"));
  const isBeside = (name = "") =>
    machine.isFile(paths.join(here, `${name}.py`)) || (name && isPackage(paths.join(here, name)));

  const above: string[] = [];
  for (let place = here; /^\w+$/.test(paths.basename(place)); place = paths.dirname(place)) {
    above.push(place);
  }
  const dots = Math.max(0, ...imports.map(([, dots]) => dots?.length ?? 0));
  const packages = [...above, ""].findIndex((place) => !place || !isPackage(place));
  const inFolder = (place: string) => folder && !paths.relative(folder, place).startsWith(".");
  const named = above.findIndex(
    (place, depth) =>
      names.has(paths.basename(place)) &&
      (depth < packages || (place !== folder && inFolder(place))),
  );
  const byName = [...names].some(isBeside) ? 0 : named + 1;
  const top = above[Math.max(dots && Math.max(dots, packages), byName) - 1];
  return top && paths.dirname(top);
}
