// All sandboxes at once.

import { h, update } from "../dom.js";
import { moment } from "../format.js";
import { feed } from "../parts/feed.js";
import { totals } from "../parts/totals.js";
import { heading } from "../parts/widgets.js";

/** @returns {View<Overview>} */
export function activityPage() {
  const [sums, records, about] = [totals(), feed(), h("span", {}, "Every request")];
  const side = h("div", { class: "stack" }, sums.destinations, sums.secrets);
  const columns = h("div", { class: "columns" }, h("div", { class: "stack" }, sums.chart, records.element), side);

  async function refresh() {
    const [overview] = await Promise.all([sums.refresh(), records.refresh()]);
    update(about, overview.since, (since) => `Every request since ${moment(since)}`);
    return overview;
  }

  return { element: h("div", { class: "stack" }, heading("Activity", about), sums.tiles, columns), refresh };
}
