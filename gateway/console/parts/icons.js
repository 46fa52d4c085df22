// Line drawings on a grid of 20.

const PATHS = {
  activity: "M2 10.5h3.5L8 4l4 12 2.5-5.5H18",
  finding: "M10 3 2.5 16.5h15zM10 8.5v3.5M10 14.3v.1",
  approval: "M10 2.5a7.5 7.5 0 1 0 0 15 7.5 7.5 0 0 0 0-15M6.8 10.2 9 12.5l4.2-4.7",
  sandbox: "m10 2.5 6.5 3.5v8L10 17.5 3.5 14V6zM3.5 6 10 9.5 16.5 6M10 9.5v8",
  search: "M9 3.5a5.5 5.5 0 1 0 0 11 5.5 5.5 0 0 0 0-11M13 13l4 4",
  key: "M6.5 10a3.5 3.5 0 1 0 0 7 3.5 3.5 0 0 0 0-7M9 11l7.5-7.5M14 6l2.5 2.5",
  theme: "M16.5 11.8A7 7 0 0 1 8.2 3.5a7 7 0 1 0 8.3 8.3",
  keyboard: "M2.5 5h15v10h-15zM6 8.3h.1M10 8.3h.1M14 8.3h.1M6.5 12h7",
  leave: "M8 3.5H4v13h4M8.5 10H17M14 6.8l3.2 3.2-3.2 3.2",
  close: "m5 5 10 10M15 5 5 15",
  pause: "M7 4.5v11M13 4.5v11",
  play: "m6.5 4.5 9 5.5-9 5.5z",
};
const SVG = "http://www.w3.org/2000/svg";

/** @typedef {keyof typeof PATHS} IconName */

/** @param {IconName} name */
export function icon(name) {
  const [drawing, path] = [document.createElementNS(SVG, "svg"), document.createElementNS(SVG, "path")];
  drawing.setAttribute("viewBox", "0 0 20 20");
  drawing.setAttribute("class", "icon");
  drawing.setAttribute("aria-hidden", "true");
  path.setAttribute("d", PATHS[name]);
  drawing.append(path);
  return drawing;
}
