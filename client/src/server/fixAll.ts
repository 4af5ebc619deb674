import * as vscode from "vscode";
import { cursor } from "../editors";
import { UserError } from "../errors";
import { notify } from "../notifications";
import { FIX_ALL } from "./protocol";
import type { Server } from "./server";

/** Applies the safe fixes of the script or the whole notebook in front, or says why it cannot. */
export async function fixAll(server: Server): Promise<void> {
  const uri = cursor()?.uri;
  if (!uri) {
    throw new UserError("Open a Python file or a notebook to fix.");
  }
  const { edit, refusal } = await server.request(FIX_ALL, { uri });
  if (edit) {
    const { protocol2CodeConverter } = await server.connection();
    await vscode.workspace.applyEdit(await protocol2CodeConverter.asWorkspaceEdit(edit));
  } else {
    notify("information", `Nothing was changed: ${refusal ?? ""}.`);
  }
}
