// Builds the page. A string only ever becomes a text node, and shows the characters that would hide or reorder it.

const HIDDEN = /(?![\n\t])[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu;

/** @param {string} text */
export function visible(text) {
  return text.replace(HIDDEN, (character) => {
    const code = (character.codePointAt(0) ?? 0).toString(16);
    return code.length <= 2 ? `\\x${code.padStart(2, "0")}` : `\\u{${code}}`;
  });
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string | boolean | undefined | EventListener>} attributes A function is a listener.
 * @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (typeof value === "string") element.setAttribute(name, visible(value));
    else if (value) element.setAttribute(name, "");
  }
  return fill(element, children);
}

/**
 * @template {Element} Parent
 * @param {Parent} parent
 * @param {Child[]} children
 */
export function fill(parent, ...children) {
  parent.replaceChildren(...nodes(children));
  return parent;
}

/** @param {Child} child @returns {(Node | string)[]} */
function nodes(child) {
  if (Array.isArray(child)) return child.flatMap(nodes);
  if (!child) return [];
  return [typeof child === "string" ? visible(child) : child];
}

/** What each element was last drawn from. @type {WeakMap<Element, string>} */
const sources = new WeakMap();

/**
 * Redraws only if `data` has changed, so that focus and selected text outlast a refresh.
 * @template Data
 * @param {Element} parent
 * @param {Data} data
 * @param {(data: Data) => Child} draw
 */
export function update(parent, data, draw) {
  const source = JSON.stringify(data);
  if (sources.get(parent) === source) return;
  sources.set(parent, source);
  fill(parent, draw(data));
}

/**
 * The same for a list. A row whose item has changed passes the focus on to the one with its `data-key`.
 * @template Item
 * @param {Element} parent
 * @param {Item[]} items
 * @param {(item: Item) => HTMLElement} draw
 * @param {(item: Item) => string} identify Differs whenever the row would.
 */
export function updateRows(parent, items, draw, identify = (item) => JSON.stringify(item)) {
  const focused = document.activeElement;
  const key = parent.contains(focused) && focused?.closest("[data-key]")?.getAttribute("data-key");
  const old = new Map([...parent.children].map((row) => [sources.get(row), row]));
  const rows = items.map((item) => {
    const source = identify(item);
    const row = old.get(source) ?? draw(item);
    old.delete(source);
    sources.set(row, source);
    return row;
  });
  for (const row of old.values()) row.remove();
  rows.forEach((row, at) => {
    if (parent.children[at] !== row) parent.insertBefore(row, parent.children[at] ?? null);
  });
  if (key && document.activeElement !== focused) {
    handle(rows.find((row) => row.getAttribute("data-key") === key) ?? rows.at(-1))?.focus({ preventScroll: true });
  }
  if (!parent.querySelector(".handle[tabindex='0']")) handle(rows[0])?.setAttribute("tabindex", "0");
}

/** The link or button that opens a row. @param {Element | null | undefined} row @returns {HTMLElement | null} */
export function handle(row) {
  return row?.querySelector(".handle") ?? null;
}

/**
 * Makes a list one stop for Tab, with the arrow keys inside it, and lets a click anywhere on a row open it.
 * @template {HTMLElement} List
 * @param {List} list
 */
export function navigable(list) {
  /** @param {Event} event */
  const rowOf = ({ target }) => [...list.children].find((row) => target instanceof Node && row.contains(target));
  list.addEventListener("click", (event) => {
    const isControl = event.target instanceof Element && event.target.closest("a, button");
    if (!isControl && !getSelection()?.toString()) handle(rowOf(event))?.click();
  });
  list.addEventListener("focusin", (event) => {
    list.querySelector(".handle[tabindex='0']")?.setAttribute("tabindex", "-1");
    handle(rowOf(event))?.setAttribute("tabindex", "0");
  });
  list.addEventListener("keydown", (event) => {
    const [next, previous] = [rowOf(event)?.nextElementSibling, rowOf(event)?.previousElementSibling];
    const [Home, End] = [list.firstElementChild, list.lastElementChild];
    const moves = new Map(Object.entries({ ArrowDown: next, j: next, ArrowUp: previous, k: previous, Home, End }));
    if (!moves.has(event.key) || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    handle(moves.get(event.key))?.focus();
  });
  return list;
}
