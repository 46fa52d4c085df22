// What opens over a page.

import { explain } from "../api.js";
import { fill, h } from "../dom.js";
import { icon } from "./icons.js";
import { notice, refreshNow } from "./widgets.js";

/** Escape, or a click beside it, closes it. @param {"drawer" | "modal"} kind @param {string} title @param {Child[]} body */
export function openDialog(kind, title, ...body) {
  const close = () => dialog.close();
  const button = h("button", { type: "button", class: "button bare", "aria-label": "Close", click: close });
  const header = h("header", {}, h("h2", {}, title), fill(button, icon("close")));
  const dialog = h("dialog", { class: kind, "aria-label": title }, h("div", {}, header, body));
  dialog.addEventListener("mousedown", ({ target }) => target === dialog && close());
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

export function closeDialogs() {
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
}

/** Asks before something that cannot be undone. @param {string} title @param {Child} text @param {string} verb
 * @param {() => Promise<unknown>} act */
export function confirm(title, text, verb, act) {
  const problem = h("div", { role: "alert" });
  const cancel = h("button", { type: "button", class: "button", click: () => dialog.close() }, "Cancel");
  const go = action(verb, "danger", problem, () => act().then(() => dialog.close()));
  const dialog = openDialog("modal", title, h("p", {}, text), problem, h("footer", {}, cancel, go));
  cancel.focus();
}

/**
 * A button that makes one call at a time, and says in `problem` why it failed.
 * @param {string} label @param {string} look @param {Element} problem @param {() => Promise<unknown>} act
 */
export function action(label, look, problem, act) {
  const button = h("button", { type: "button", class: `button ${look}` }, label);
  button.addEventListener("click", async () => {
    if (button.ariaBusy) return;
    button.ariaBusy = "true";
    fill(problem);
    await act().catch((error) => fill(problem, notice("bad", explain(error))));
    button.ariaBusy = null;
    refreshNow();
  });
  return button;
}
