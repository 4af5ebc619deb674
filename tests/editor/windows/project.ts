/** A trusted folder with a space in its name, a .venv, and no Python extension. */

import { useWorkbench } from "../support/workbench";
import "../features/findings";
import "../features/fixes";
import "../features/notebooks";
import "../features/views";
import "../features/settings";
import "../features/lenses";
import "../features/map";
import "../features/debugging";
import "../features/launching";
import "../features/reruns";
import "../features/walkthrough";
import "../features/workspace";

useWorkbench();
