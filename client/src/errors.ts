/** A problem that the user can mend. Its message says how, and is shown as it stands. */
export class UserError extends Error {
  /** `setting` is the one that would mend it. */
  constructor(
    message: string,
    readonly setting?: string,
  ) {
    super(message);
  }
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/**
 * Notifications turn `[text](command:...)` into a link. Messages quote the user's code, where
 * `heads[i](x)` is ordinary, so a zero-width space keeps the two brackets apart.
 */
export function withoutLinks(text: string): string {
  return text.replaceAll("](", "]\u200b(");
}
