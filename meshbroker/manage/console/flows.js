// Links, borrowers and routes in one shape: a flow of messages to or from a neighbour.

const TONES = { up: "good", paused: "idle", stopped: "idle", silent: "warn", blocked: "warn" };
const WORST_FIRST = ["bad", "warn", "idle", "good"];

export const toneOf = ({ state }) => TONES[state] ?? "bad";
export const worstOf = (tones) => WORST_FIRST.find((tone) => tones.includes(tone));

export function flowsOf(mesh) {
  const flows = [
    ...mesh.links.map((link) => ({
      ...link,
      role: "link",
      inward: true,
      peer: link.name,
      round_trip_ms: (link.state === "up" && link.round_trip_ms) || null,
    })),
    ...mesh.borrowers.map((borrower) => ({
      ...borrower,
      role: "borrower",
      inward: false,
      peer: borrower.name,
    })),
    ...mesh.routes.map((route) => ({
      ...route,
      role: "route",
      state: route.blocked ? "blocked" : route.state,
      inward: route.direction === "pull",
      // A route does not know the other broker's name.
      peer: route.url.replace(/^\w+:\/\/([^@]*@)?|\/.*$/g, ""),
    })),
  ];
  return flows.map((flow) => ({ ...flow, tone: toneOf(flow) })).sort((a, b) => a.peer.localeCompare(b.peer));
}

export function neighboursOf(flows) {
  return [...Map.groupBy(flows, (flow) => flow.peer)].map(([name, own]) => ({
    name,
    flows: own,
    tone: worstOf(own.map(toneOf)),
  }));
}

export function describe(flow) {
  if (flow.role === "route")
    return `Route ${flow.name} ${flow.inward ? "pulls from" : "pushes to"} ${flow.peer}`;
  return `${flow.inward ? "Borrows from" : "Lends to"} ${flow.peer}`;
}
