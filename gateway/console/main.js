// Signs in, shows the page that the address names, and keeps it up to date.

import { explain, get, leave, Refusal, signIn, takeHandover } from "./api.js";
import { clock, tick } from "./format.js";
import { activityPage } from "./pages/activity.js";
import { approvalsPage } from "./pages/approvals.js";
import { findingsPage } from "./pages/findings.js";
import { sandboxPage } from "./pages/sandbox.js";
import { sandboxesPage } from "./pages/sandboxes.js";
import { askToSignIn, passIn } from "./pages/sign-in.js";
import { closeDialogs } from "./parts/dialogs.js";
import { refreshNow } from "./parts/widgets.js";
import { applyTheme, drawShell } from "./shell.js";

/** Milliseconds between refreshes. `run` waits a little longer than this before it ends. */
const PULSE = 1000;

const hasCode = () => location.hash.startsWith("#code=");

async function enter() {
  const [handover, code] = [takeHandover(), hasCode() && passIn(location.hash)];
  if (code) history.replaceState(null, "", "#/activity");
  const pass = code || handover;
  if (!pass) return askToSignIn();
  await signIn(pass).catch((error) => askToSignIn(explain(error)));
}

/** Returns when the gateway no longer takes the token. */
async function watch() {
  const shell = drawShell();
  const pages = { activity: activityPage(), findings: findingsPage(), sandboxes: sandboxesPage() };
  const approvals = approvalsPage();
  /** @type {View} */
  let view = pages.activity;
  let [findingsSeen, freshAt] = [0, Date.now()];

  function route() {
    const [, section = "", id] = location.hash.split("/");
    if (section === "approvals") approvals.select(id);
    if (section === "approvals") view = approvals;
    else if (section === "sandboxes") view = id ? sandboxPage(id) : pages.sandboxes;
    else view = section === "findings" ? pages.findings : pages.activity;
    closeDialogs();
    shell.show(view === pages.activity ? "activity" : section, view.element);
    refreshNow();
  }

  /** Activity and findings are kept fresh out of sight too, so that they can still be read when a run has ended. */
  async function refresh() {
    /** @type {[Overview, Approvals, unknown, unknown]} */
    const [{ counts }, waiting] = await Promise.all([
      pages.activity.refresh(),
      get("/v1/approvals"),
      pages.findings.refresh(),
      view === pages.activity || view === pages.findings || view.refresh(),
    ]);
    if (view === pages.findings && !document.hidden) findingsSeen = counts.findings;
    shell.count(counts.findings - findingsSeen, waiting.approvals.length + waiting.unlisted);
  }

  addEventListener("hashchange", route);
  route();
  for (;;) {
    // Set first, so that what changes during a refresh gets another.
    const turn = new AbortController();
    const stale = new Promise((resolve) => addEventListener("stale", resolve, { signal: turn.signal }));
    try {
      await refresh();
      freshAt = Date.now();
      shell.report(null);
    } catch (error) {
      if (error instanceof Refusal && error.status === 401) return;
      const cause = error instanceof Refusal ? error.message : "The gateway has stopped, or cannot be reached.";
      shell.report(`${cause} This page is as of ${clock(freshAt)}. The audit log has the whole record.`);
      if (!(error instanceof Refusal)) console.warn(error);
    }
    tick();
    await Promise.race([stale, new Promise((resolve) => setTimeout(resolve, PULSE))]);
    turn.abort();
  }
}

applyTheme();
addEventListener("hashchange", () => hasCode() && location.reload());
addEventListener("pagehide", leave);
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());
document.addEventListener("visibilitychange", refreshNow);
await enter();
await watch();
// With a dead token, the page starts again by saying so.
location.reload();
