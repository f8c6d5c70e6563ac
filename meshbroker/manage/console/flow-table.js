// The details behind the map: each flow, and the buffers of federated exchanges.

import { firstClick } from "./actions.js";
import { html } from "./dom.js";
import { describe } from "./flows.js";
import * as format from "./format.js";
import { inVhost } from "./names.js";
import { badge, table } from "./parts.js";

const MAX_ROWS = 200;
const orDash = (value, asText) => (typeof value === "number" ? asText(value) : "–");

/** `toggle(flow)` pauses or resumes; without it there are no buttons. While `busy`, they are off. */
export function flowTable(flows, now, toggle, busy) {
  const columns = [
    { title: "Flow", class: "wide", cell: subject },
    {
      title: "State",
      cell: (flow) => [
        badge(flow.state, flow.tone),
        flow.since ? html("small", { class: "minor" }, ` ${format.duration(now - flow.since)}`) : null,
      ],
    },
    { title: "Priority", class: "number minor", cell: (flow) => orDash(flow.priority, String) },
    { title: "Rate", class: "number minor", cell: (flow) => format.rate(flow.rate) },
    { title: "Loans", class: "number minor", cell: (flow) => orDash(flow.loans, format.count) },
    {
      title: "Round trip",
      class: "number minor",
      cell: (flow) => orDash(flow.round_trip_ms, (ms) => `${format.amount(ms)} ms`),
    },
    { title: "Saved", class: "number minor", cell: (flow) => orDash(flow.saved_bytes, format.bytes) },
    { title: "Reconnects", class: "number minor", cell: (flow) => orDash(flow.reconnects, format.count) },
  ];
  if (toggle) columns.push({ title: "", class: "number", cell: (flow) => toggleButton(flow, toggle, busy) });
  return bounded(columns, flows, (flow) => flow.tone === "good");
}

export function bufferTable(buffers) {
  const state = ({ full, connected }) =>
    full ? badge("full", "bad") : connected ? badge("draining", "good") : badge("waiting", "warn");
  const columns = [
    { title: "Copies for", class: "wide", cell: (buffer) => [buffer.borrower, inVhost(buffer.vhost)] },
    { title: "State", cell: state },
    { title: "Messages", class: "number", cell: (buffer) => format.count(buffer.messages) },
    { title: "Size", class: "number minor", cell: (buffer) => format.bytes(buffer.bytes) },
    { title: "Refused", class: "number minor", cell: (buffer) => format.count(buffer.refused) },
  ];
  return bounded(columns, buffers, (buffer) => buffer.connected && !buffer.full);
}

function bounded(columns, rows, isHealthy) {
  if (rows.length <= MAX_ROWS) return table(columns, rows);
  const shown = rows.toSorted((a, b) => isHealthy(a) - isHealthy(b)).slice(0, MAX_ROWS);
  return [
    table(columns, shown),
    html("p", { class: "hint" }, `And ${format.count(rows.length - MAX_ROWS)} more.`),
  ];
}

function subject(flow) {
  const notes = [flow.state !== "up" && flow.reason, ...(flow.waiting_for ?? []).slice(0, 3)];
  return [
    html("span", { class: `way ${flow.inward ? "inward" : "outward"}`, title: flow.url }, describe(flow)),
    inVhost(flow.vhost),
    notes.filter(Boolean).map((note) => html("small", { class: "reason" }, note)),
  ];
}

function toggleButton(flow, toggle, busy) {
  if (flow.role === "borrower") return null;
  const verb = flow.state === "paused" ? "Resume" : "Pause";
  return html(
    "button",
    {
      class: "small",
      disabled: busy,
      "aria-label": `${verb} ${flow.name}`,
      onclick: firstClick(() => toggle(flow)),
    },
    verb,
  );
}
