// For a tab with no token.

import { explain, signIn } from "../api.js";
import { fill, h } from "../dom.js";
import { block, notice } from "../parts/widgets.js";

/** A whole link, or a bare token. @param {string} text */
export const passIn = (text) => text.trim().replace(/^.*#code=(\w+).*$/, "$1");

/** Returns once somebody has signed in. @param {string} [why] @returns {Promise<void>} */
export function askToSignIn(why) {
  const problem = h("div", { role: "alert" }, why && notice("warn", why));
  const pass = h("input", { type: "password", id: "pass", autocomplete: "off", required: true, pattern: "[ -~]+" });
  const form = h(
    "form",
    { class: "card" },
    h("img", { src: "/icon.svg", alt: "", width: "44", height: "44" }),
    h("h1", {}, "Sign in to Tollkeep"),
    problem,
    h("p", { class: "quiet" }, "On the gateway's machine, outside any sandbox, this prints a link that works once:"),
    block("tollkeep console"),
    h("label", { for: "pass" }, "Or paste the link, or an admin token"),
    h("div", { class: "controls" }, pass, h("button", { class: "button primary" }, "Sign in")),
  );
  document.title = "Sign in · Tollkeep";
  fill(document.body, h("main", { class: "gate" }, form));
  pass.focus();
  return new Promise((resolve) => {
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      signIn(passIn(pass.value)).then(resolve, (error) => fill(problem, notice("bad", explain(error))));
    });
  });
}
