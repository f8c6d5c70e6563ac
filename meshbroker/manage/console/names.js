// Names, shown so that two that differ look different, and links to what they name.

import { html, spelt } from "./dom.js";

const BLANK = /(?! )[\p{Z}\p{C}\p{Default_Ignorable_Code_Point}]/gu;
const UNSEEN_SPACES = /^ +| +$| {2,}/g;

export function exact(name) {
  return name.replace(BLANK, spelt).replace(UNSEEN_SPACES, (spaces) => "␣".repeat(spaces.length));
}

/** At most `length` letters of a name: its end, and the place where it parts from the most similar other. */
export function abridged(name, length, others = []) {
  const letters = [...exact(name)];
  if (letters.length <= length) return letters.join("");
  const ends = (all) => [...all.slice(0, (length - 1) >> 1), "…", ...all.slice(-(length >> 1))].join("");
  const alike = others
    .filter((other) => other !== name)
    .map((other) => [...exact(other)])
    .filter((other) => ends(other) === ends(letters));
  if (!alike.length) return ends(letters);
  const parting = Math.max(...alike.map((other) => letters.findIndex((each, at) => each !== other[at])));
  const from = Math.max(0, parting - (length >> 1));
  return `…${letters.slice(from, from + length - 2).join("")}…`;
}

export const inVhost = (vhost) => vhost !== "/" && html("small", {}, ` in ${exact(vhost)}`);

const link = (page, parameters, text) =>
  html("a", { href: `#${page}?${new URLSearchParams(parameters)}` }, text);

export const exchangeName = (name) => (name ? exact(name) : "(default)");
export const queueLink = (vhost, name) => link("queue", { vhost, name }, exact(name));
export const remoteQueueLink = (vhost, name) => link("queue", { vhost, name, elsewhere: true }, exact(name));
export const exchangeLink = (vhost, name) => link("exchange", { vhost, name }, exchangeName(name));
export const connectionLink = (name) => link("connection", { name }, name.split(" -> ")[0]);
