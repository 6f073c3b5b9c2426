/** Starts each part of the page. Each then follows state.js and capture.js by itself. */

import { followCapture } from "./capture.js";
import { startHeader } from "./header.js";
import { startKeys } from "./keys.js";
import { startChoices } from "./panels/choices.js";
import { startDetail } from "./panels/detail.js";
import { startFlame } from "./panels/flame.js";
import { startFunctions } from "./panels/functions.js";
import { startSplitters } from "./splitter.js";
import { startTheme } from "./theme.js";
import { startThreads } from "./threads.js";
import { startTimeline } from "./timeline/timeline.js";

followCapture();
startTheme();
startHeader();
startThreads();
startTimeline();
startSplitters();
startChoices();
startFlame();
startFunctions();
startDetail();
startKeys();
