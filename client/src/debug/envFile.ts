/** Reads a `.env` file as Python's debugger does. dotenv's parser would cut `a#b` at the `#`. */

const ASSIGNMENT = String.raw`(?:export[ \t]+)?(?<name>[\w.]+)[ \t]*=(?:[ \t]+(?=[^\s#]))?`;
const QUOTED = String.raw`(?<quote>["'])(?<quoted>(?:\\\k<quote>|(?!\k<quote>)[^])*)\k<quote>`;
const PLAIN = String.raw`(?<plain>.*?)`;
const LINE = new RegExp(
  String.raw`^[ \t]*(?:#.*|${ASSIGNMENT}(?:${QUOTED}|${PLAIN})(?:[ \t]+#.*)?|(?<other>\S.*?))[ \t]*$`,
  "gm",
);

export interface EnvFile {
  variables: Record<string, string>;
  /** The numbers of the lines that set nothing. Their text may be a secret. */
  badLines: number[];
}

/** `${NAME}` is an earlier variable of the file, else one of `known`. */
export function parseEnvFile(bytes: Uint8Array, known: NodeJS.ProcessEnv): EnvFile {
  const text = new TextDecoder().decode(bytes).replace(/\r\n?/g, "\n");
  const variables = new Map<string, string>();
  const badLines: number[] = [];
  for (const { groups: { name, quoted, plain, other } = {}, index } of text.matchAll(LINE)) {
    if (name) {
      const value = (quoted?.replaceAll("\\n", "\n") ?? plain ?? "").replace(
        /\\\$|\$\{(\w+)\}/g,
        (_, used?: string) => (used ? (variables.get(used) ?? known[used] ?? "") : "$"),
      );
      variables.set(name, value);
    } else if (other) {
      badLines.push(text.slice(0, index).split("\n").length);
    }
  }
  return { variables: Object.fromEntries(variables), badLines };
}
