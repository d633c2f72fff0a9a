// Numbers as text, and elements that hold text. Nothing on this page is ever parsed as markup.

export const count = (value) => Math.round(value).toLocaleString("en-US");
export const short = (value) => (value >= 100 ? count(value) : String(Number(value.toPrecision(value < 1 ? 2 : 3))));
export const rate = (value) => (value >= 9.95 ? count(value) : String(Number(value.toFixed(1))));
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export function seconds(value) {
  if (value >= 1) return `${short(value)} s`;
  return value >= 0.001 || value === 0 ? `${short(value * 1e3)} ms` : `${short(value * 1e6)} µs`;
}

export const bytes = (value) => (value >= 1e9 ? `${short(value / 1e9)} GB` : `${count(value / 1e6)} MB`);

export function duration(total) {
  const [days, hours, minutes] = [total / 86400, (total / 3600) % 24, (total / 60) % 60].map(Math.floor);
  if (days) return hours ? `${days} d ${hours} h` : `${days} d`;
  if (hours) return minutes ? `${hours} h ${minutes} min` : `${hours} h`;
  return minutes ? `${minutes} min` : `${Math.floor(total)} s`;
}

export function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

// Writing the same text again would still lay out a thousand tiles.
export function write(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

export const byId = (id) => document.getElementById(id);
export const listed = (text) => text.split(",").map((each) => each.trim()).filter(Boolean);

// Makes `parent` hold one element for each key, in their order. Those that are there stay, with their focus.
export function keepInStep(parent, keys, make, drop = () => {}) {
  const old = new Map([...parent.children].map((node) => [node.key, node]));
  const wanted = new Set(keys);
  for (const [key, node] of old) {
    if (wanted.has(key)) continue;
    node.remove();
    drop(node);
  }
  let next = parent.firstElementChild;
  return keys.map((key) => {
    const node = old.get(key) ?? Object.assign(make(key), { key });
    if (node === next) next = next.nextElementSibling;
    else parent.insertBefore(node, next);
    return node;
  });
}

export const offer = (list, values) => keepInStep(list, values, (value) => new Option(value, value));
