/** What run.ts tells the tests in one window. It travels in an environment variable. */
export interface Assignment {
  /** The compiled file under windows/. */
  tests: string;
  grep: string | undefined;
  /** Holds this window's copies of the fixtures. */
  folder: string;
  python: string;
  /** Chromium's profile, in which it notes the port for Playwright. */
  browserProfile: string;
  screenshots: string;
  /** The tests' output is appended here, and their Outcome written to `outcome` at the end. */
  output: string;
  outcome: string;
}

export interface Outcome {
  passed: number;
  failed: number;
}

export const ASSIGNMENT_VARIABLE = "GRADGUARD_EDITOR_TESTS";

export function assignment(): Assignment {
  return JSON.parse(process.env[ASSIGNMENT_VARIABLE] ?? "") as Assignment;
}
