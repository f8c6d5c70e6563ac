// What the map of this node and the map of the whole mesh share.

import { svg } from "./dom.js";
import * as format from "./format.js";
import { abridged } from "./names.js";

export const MOST_DRAWN = 24;
// About the width of a letter, in labels and in names.
const SMALL_LETTER = 6.2;
const LETTER = 8;

export const labelWidth = (text) => text.length * SMALL_LETTER + 16;
export const statusOf = ({ state, rate }) => (state === "up" && rate !== null ? format.rate(rate) : state);

export function worstFirst(nodes) {
  if (nodes.length <= MOST_DRAWN) return nodes;
  return nodes.toSorted((a, b) => (a.tone === "good") - (b.tone === "good")).slice(0, MOST_DRAWN);
}

export function drawName(text, x, y, room, others) {
  const shown = abridged(text, Math.floor(room / SMALL_LETTER), others);
  return svg("text", { class: shown.length * LETTER > room ? "name long" : "name", x, y }, shown);
}

export function paceOf({ state, rate }) {
  if (state !== "up" || !(rate > 0)) return "still";
  return rate < 20 ? "slow" : rate < 1000 ? "brisk" : "fast";
}

/** With an arrow at `end`, which the path reaches from the direction of `before`. */
export function drawTrack(path, before, end) {
  const angle = (Math.atan2(end[1] - before[1], end[0] - before[0]) * 180) / Math.PI;
  return [
    svg("path", { class: "track", d: path }),
    svg("path", { class: "traffic", d: path }),
    svg("path", { class: "arrow", d: "M3 0-7-5.5v11z", transform: `translate(${end}) rotate(${angle})` }),
  ];
}
