/** What the server offers beyond LSP. */

import {
  type Location,
  NotificationType,
  type Position,
  RequestType,
  type WorkspaceEdit,
} from "vscode-languageclient";

export interface Status {
  state: "busy" | "idle" | "error";
  findings: number;
  message: string;
  /** By the URI of each open script or notebook. */
  backwards?: Record<string, { count: number; lost: number; summary: string }>;
}

export interface WorkspaceSummary {
  files: number;
  findings: number;
  skipped: { uri: string; reason: string }[];
  cancelled: boolean;
}

export interface Timeline {
  id: string;
  location: Location;
  rule: string;
  severity: string;
  message: string;
  why: string;
  confirmed: boolean;
  events: TimelineEvent[];
}

export interface TimelineEvent {
  kind: string;
  text: string;
  code: string;
  place: string;
  location: Location;
  iteration: number | null;
  version: number | null;
}

export type TimelineQuery =
  { id: string } | { uri: string; position: Position } | { finding: object; cwd: string };

/** A place of the map's JSON. It has no location once its line is gone. */
export interface MapPlace {
  code: string;
  place: string;
  location: Location | null;
}

export interface MapLoss extends MapPlace {
  status: "followed" | "assumed" | "lost";
  gaps: (Omit<MapPlace, "code"> & { reason: string })[];
  /** Those that apply its gradient, if that is known. */
  optimizers: number[] | null;
}

export interface MapGroup {
  name: string;
  status: "trained" | "frozen" | "unreached" | "never-stepped" | "unknown";
  updated_by_hand?: boolean;
  values: number | null;
  losses: number[];
  cuts: number[];
  optimizers: number[];
  gradient_norm: number | string | null;
  made: MapPlace | null;
}

export interface GradientMap {
  losses: MapLoss[];
  groups: MapGroup[];
  cuts: (MapPlace & { kind: string; loss: number })[];
  optimizers: { name: string; made: MapPlace | null; step: MapPlace | null }[];
  gaps: string[];
}

/** Of a file, or from the report of a run. */
export type MapQuery = { uri: string } | { map: object; cwd: string; run: string };

/** `changed` comes only for a run, and the fields after it only for a file. */
export interface MapAnswer {
  map: GradientMap;
  /** The code has been edited since the run. */
  changed?: boolean;
  /** Of the file. Unlike a cell's, it lasts. */
  uri?: string;
  /** The name of the file that was read: this one, or a script that imports it. */
  script?: string;
  /** How to start a run that measures the same. */
  run?: object | null;
}

export interface RunFindingsParams {
  report: { version: 1; findings: object[]; skipped: [] };
  cwd: string;
  /** Findings of one run add up; a new run of a program replaces its older ones. */
  run: string;
  program: string;
  keepEarlier?: boolean;
  /** The files as they ran, by path, if an earlier server has said so. */
  texts?: Record<string, string>;
}

type Request<Params, Result> = RequestType<Params, Result, void>;
type Page = { markdown: string } | null;

export const CHECK_WORKSPACE = "gradguard.server.checkWorkspace";
export const STATUS = new NotificationType<Status>("gradguard/status");
export const TIMELINE: Request<TimelineQuery, Timeline | null> = request("timeline");
export const MAP: Request<MapQuery, MapAnswer> = request("map");
export const RULES: Request<object, { name: string; summary: string }[]> = request("rules");
export const RULE_PAGE: Request<{ rule: string }, Page> = request("rulePage");
export const EXPLAIN: Request<{ text: string }, Page> = request("explain");
export const FIX_ALL: Request<{ uri: string }, { edit?: WorkspaceEdit; refusal?: string }> =
  request("fixAll");
export const RUN_FINDINGS: Request<
  RunFindingsParams,
  { ids: string[]; texts: Record<string, string> }
> = request("runFindings");
export const RUN_WRITE: Request<
  { id: string; file: string; line: number },
  { line: number | null; story: string[] } | null
> = request("runWrite");
export const CLEAR_RUN_FINDINGS: Request<object, null> = request("clearRunFindings");

function request<Params, Result>(name: string): Request<Params, Result> {
  return new RequestType(`gradguard/${name}`);
}
