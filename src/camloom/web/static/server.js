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

// Paths are relative, so that the page also works under a proxy's prefix.
export async function ask(route, query = {}) {
  const headers = /^[!-~]+$/.test(token) ? { Authorization: `Bearer ${token}` } : {};
  const signal = AbortSignal.timeout(TIMEOUT_MS);
  const response = await fetch(`api/${route}?${new URLSearchParams(query)}`, { headers, signal });
  if (response.status === 401) throw new Unauthorized();
  if (!response.ok) throw new Error(`status ${response.status}`);
  return response;
}

export const askJson = async (route, query) => (await ask(route, query)).json();
