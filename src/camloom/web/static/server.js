// Requests, and the token. It is kept in localStorage, which unlike a cookie no other port of this host can read.

const KEY = "camloom-token";
const TIMEOUT_MS = 8000;
let token = "";

export class Unauthorized extends Error {}

export const hasToken = () => token !== "";

export function setToken(value) {
  token = value.trim();
  try {
    if (token) localStorage.setItem(KEY, token);
    else localStorage.removeItem(KEY);
  } catch {
    // Storage is switched off, so the token lasts as long as the page.
  }
}

// A fragment is never sent to a server, so "#token=..." reaches no log.
function takeTokenFromAddress() {
  const given = /^#token=(.+)/.exec(location.hash)?.[1];
  if (!given) return;
  history.replaceState(null, "", location.pathname);
  try {
    setToken(decodeURIComponent(given));
  } catch {
    setToken(given); // it holds a bare %
  }
}

try {
  token = localStorage.getItem(KEY) ?? "";
} catch {
  // As above.
}
takeTokenFromAddress();
addEventListener("hashchange", takeTokenFromAddress);

// Paths are relative, so that the page also works under a proxy's prefix. A failure has the server's own line.
export async function ask(route, query = {}, { method, body, signal = AbortSignal.timeout(TIMEOUT_MS) } = {}) {
  const headers = /^[!-~]+$/.test(token) ? { Authorization: `Bearer ${token}` } : {};
  if (body) headers["Content-Type"] = "application/json";
  const options = { method, headers, signal, body: body && JSON.stringify(body) };
  const response = await fetch(`api/${route}?${new URLSearchParams(query)}`, options);
  if (response.status === 401) throw new Unauthorized("the key is missing or wrong");
  if (!response.ok) throw new Error((await response.json().catch(() => ({}))).error ?? `status ${response.status}`);
  return response;
}

export const askJson = async (route, query) => (await ask(route, query)).json();

// A change may have to compile a kernel, and a file may be large.
export const patient = () => ({ signal: AbortSignal.timeout(120000) });

export async function send(method, route, query, body) {
  const response = await ask(route, query, { method, body, ...patient() });
  dispatchEvent(new Event("changed"));
  return response;
}

// An element's own request could not carry the token. Whoever takes the address revokes it.
export const addressOf = async (route, query) => URL.createObjectURL(await (await ask(route, query, patient())).blob());

export async function download(name, route, query) {
  const href = await addressOf(route, query);
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}
