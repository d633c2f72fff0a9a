// The counts of a camera's zones and lines.

import { count, element } from "./text.js";

const shown = new WeakMap();

function tally(name, counts, whole) {
  const item = element("span");
  item.append(element("bdi", name));
  const keys = "inside" in counts ? ["inside", ...(whole ? ["entered", "left"] : [])] : ["in", "out"];
  for (const key of keys) item.append(" ", element("b", count(counts[key])), ` ${key}`);
  return item;
}

// A tile has room for a few, in short. With no limit, each is shown whole.
export function showTallies(node, counts, limit = Infinity) {
  const text = JSON.stringify(counts);
  if (shown.get(node) === text) return;
  shown.set(node, text);
  const regions = Object.entries(counts);
  const items = regions.slice(0, limit).map((region) => tally(...region, limit === Infinity));
  if (regions.length > limit) items.push(element("span", `+${regions.length - limit}`));
  node.replaceChildren(...items);
}
