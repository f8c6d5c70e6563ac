// The whole mesh as regions and the lanes between them, and the table of its regions.

import { html } from "./dom.js";
import { toneOf, worstOf } from "./flows.js";
import * as format from "./format.js";
import { figure } from "./list.js";
import { exact } from "./names.js";
import { badge, table } from "./parts.js";
import { stateOf } from "./survey.js";

/** This node's own links come from `mesh`, which is always fresh. `answer` may be null. */
export function graphOf(mesh, answer) {
  const regions = new Map((answer?.regions ?? []).map((region) => [region.name, region]));
  const own = { ...regions.get(mesh.node), ...mesh, name: mesh.node, state: "up" };
  regions.set(own.name, own);
  const told = [own, ...[...regions.values()].filter((region) => region !== own)];
  const lanes = new Map();
  const note = (from, to, flows) => {
    const key = JSON.stringify([from, to]);
    if (from !== to && !lanes.has(key)) lanes.set(key, laneOf(from, to, flows));
  };
  const byName = (flows) => Map.groupBy(flows, ({ name }) => name);
  // Either end can tell of a link, and the end that dials knows more.
  for (const region of told) {
    for (const [home, flows] of byName(region.links)) note(home, region.name, flows);
    if (region === own) for (const [name, flows] of byName(own.borrowers)) note(own.name, name, flows);
  }
  for (const region of told) {
    for (const [borrower, flows] of byName(region.borrowers)) note(region.name, borrower, flows);
  }
  for (const name of [...lanes.values()].flatMap(({ from, to }) => [from, to])) {
    if (!regions.has(name)) regions.set(name, { name, state: answer ? "unknown" : "asking", alarms: [] });
  }
  const others = [...regions.values()].filter((region) => region !== own);
  return {
    regions: [own, ...others.sort((a, b) => a.name.localeCompare(b.name))],
    lanes: [...lanes.values()],
  };
}

/** One for all the virtual hosts that two regions share. */
function laneOf(from, to, flows) {
  const tone = worstOf(flows.map(toneOf));
  const { state, reason } = flows.find((flow) => toneOf(flow) === tone);
  const rates = flows.map(({ rate }) => rate).filter((rate) => typeof rate === "number");
  return { from, to, tone, state, reason, rate: rates.length ? rates.reduce((a, b) => a + b) : null };
}

const total = (title, key, kind = "") => ({
  title,
  class: `number ${kind}`,
  cell: ({ totals }) => (totals ? figure(totals[key]) : "–"),
});

const COLUMNS = [
  {
    title: "Region",
    class: "wide",
    cell: ({ name, via = [], reason, problems = [] }) => [
      exact(name),
      via.length > 0 && html("small", {}, ` via ${via.join(", ")}`),
      [reason, ...problems.slice(0, 5)]
        .filter(Boolean)
        .map((text) => html("small", { class: "reason" }, text)),
    ],
  },
  { title: "State", cell: (region) => region.state && badge(...stateOf(region)) },
  total("Ready", "messages_ready"),
  total("Unacked", "messages_unacknowledged", "minor"),
  total("Lent", "messages_lent", "minor"),
  total("Borrowed", "messages_borrowed", "minor"),
  total("Consumers", "consumers", "minor"),
  { title: "Version", class: "number minor", cell: (region) => region.version },
];

export function regionTable({ regions, totals, complete }) {
  return table(COLUMNS, [...regions, { name: complete ? "All regions" : "Those that answered", totals }]);
}
