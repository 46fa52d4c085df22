// Calls to the admin API, and the token that they carry. It is no cookie, since cookies go to every port of a host.

const HANDOVER = "tollkeep-handover";
/** In milliseconds. A gateway that takes longer is suspended. */
const PATIENCE = 15000;

/** @type {{token: string, tenant: string | null} | null} */
let session = null;

/** The API's own refusal. Any other error of a call means that nothing answered. */
export class Refusal extends Error {
  /** @param {number} status @param {string} detail */
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

/** Null for the operator. */
export const tenant = () => session?.tenant ?? null;

/** Trades a link's code or an admin token for a token of this tab's own. @param {string} pass */
export async function signIn(pass) {
  session = await call("POST", "/session", undefined, pass);
}

/** What the page left for itself if it was just reloaded. */
export function takeHandover() {
  const pass = sessionStorage.getItem(HANDOVER);
  sessionStorage.removeItem(HANDOVER);
  return pass;
}

/** For a page that is going away. What it stores is good for one sign-in, within seconds. */
export function leave() {
  if (!session) return;
  sessionStorage.setItem(HANDOVER, session.token);
  const headers = { authorization: `Bearer ${session.token}` };
  fetch("/session/leave", { method: "POST", headers, keepalive: true }).catch(() => {});
}

export async function signOut() {
  await call("DELETE", "/session").catch(() => {});
  session = null;
}

/**
 * @param {string} path
 * @param {Record<string, string | number | boolean | undefined>} query Empty values are left out.
 */
export function get(path, query = {}) {
  const pairs = Object.entries(query).flatMap(([key, value]) => (value ? [[key, String(value)]] : []));
  return call("GET", `${path}?${new URLSearchParams(pairs)}`);
}

/** Yields null for what is not there. @param {unknown} error */
export function ifMissing(error) {
  if (error instanceof Refusal && error.status === 404) return null;
  throw error;
}

/** @param {string} method @param {string} target @param {object} [body] @param {string} [token] */
export async function call(method, target, body, token = session?.token) {
  const headers = { authorization: `Bearer ${token}` };
  const signal = AbortSignal.timeout(PATIENCE);
  const reply = await fetch(target, { method, headers, body: body && JSON.stringify(body), signal });
  const value = reply.status === 204 ? null : await reply.json();
  if (!reply.ok) throw new Refusal(reply.status, value.detail);
  return value;
}

/** A sentence on why a call failed. @param {unknown} error */
export function explain(error) {
  return error instanceof Refusal ? error.message : "The gateway did not answer. Check that it is running.";
}
