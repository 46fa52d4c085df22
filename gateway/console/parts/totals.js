// The counts of one sandbox, or of all.

import { get } from "../api.js";
import { h, update } from "../dom.js";
import { bytes, clock, counted, number, relative } from "../format.js";
import { chart } from "./chart.js";
import { card, loading, meter, notice, quiet, refreshNow, secret } from "./widgets.js";

/** @param {string} [sandboxId] */
export function totals(sandboxId) {
  let span = "5m";
  const [tiles, gap, destinations, secrets] = [h("div", { class: "tiles" }), h("div"), loading(), loading()];
  const graph = chart((chosen) => {
    span = chosen;
    refreshNow();
  });

  async function refresh() {
    /** @type {Overview} */
    const overview = await get("/v1/activity", { sandbox_id: sandboxId, span });
    update(tiles, overview.counts, drawTiles);
    update(gap, overview.gap, drawGap);
    update(destinations, overview.destinations, (shares) => drawDestinations(shares, overview.cut));
    update(secrets, overview.secrets, drawSecrets);
    graph.show(overview.chart);
    return overview;
  }

  return {
    tiles: [gap, tiles],
    chart: graph.element,
    destinations: card("Destinations", null, destinations),
    secrets: card("Secrets used", null, secrets),
    refresh,
  };
}

/** @param {Counts} counts */
function drawTiles({ allowed, denied, findings, bytes_out, bytes_in, last }) {
  const share = (denied / (allowed + denied)) * 100;
  return [
    tile("Allowed", number(allowed), "plain", last ? ["Last active ", relative(last)] : "No request yet"),
    tile(
      "Denied",
      number(denied),
      denied ? "bad" : "plain",
      denied ? `${share.toFixed(1)}% of requests` : "None refused",
    ),
    tile("Findings", number(findings), findings ? "warn" : "plain", findings ? findingsLink() : "Nothing suspicious"),
    tile("Sent", bytes(bytes_out), "plain", `${bytes(bytes_in)} received`),
  ];
}

const findingsLink = () => h("a", { href: "#/findings" }, "Review findings");

/** @param {string} name @param {string} value @param {Tone} tone @param {Child} note */
function tile(name, value, tone, note) {
  const parts = [h("span", {}, name), h("strong", { class: tone }, value), quiet(note)];
  return h("div", { class: "tile", role: "group", "aria-label": name }, parts);
}

/** @param {number | null} time */
function drawGap(time) {
  if (time === null) return null;
  return notice(
    "warn",
    `At ${clock(time)} records came too fast for the console to count. The audit log has them all.`,
  );
}

/** @param {Share[]} shares @param {boolean} isCut */
function drawDestinations(shares, isCut) {
  if (!shares.length) return h("p", { class: "none" }, "No host has been asked for.");
  const most = Math.max(1, ...shares.map(({ counts }) => counts.allowed + counts.denied));
  const items = shares.map(({ name, counts: { allowed, denied, bytes_out, bytes_in } }) => {
    const bar = meter(allowed / most, "good");
    bar.append(...meter(denied / most, "bad").children);
    const isOpen = !allowed && !denied;
    const sums = [
      allowed > 0 && number(allowed),
      denied > 0 && h("span", { class: "bad" }, `${number(denied)} denied`),
    ];
    const title = `${name}: ${bytes(bytes_out)} sent, ${bytes(bytes_in)} received`;
    return h("li", { title }, h("code", {}, name), h("span", { class: "sums" }, sums, isOpen && "open"), bar);
  });
  return [h("ul", { class: "shares" }, items), isCut && h("p", { class: "none" }, "There were more than are kept.")];
}

/** @param {Share[]} shares */
function drawSecrets(shares) {
  if (!shares.length) return h("p", { class: "none" }, "No secret has been attached to a request.");
  const items = shares.map(({ name, counts }) =>
    h(
      "li",
      {},
      secret(name),
      h("span", { class: "sums" }, counted(counts.allowed, "use"), quiet(relative(counts.last))),
    ),
  );
  return h("ul", { class: "shares" }, items);
}
