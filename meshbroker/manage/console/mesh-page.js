import { attempt, outcomeArea } from "./actions.js";
import * as api from "./api.js";
import { charts } from "./chart.js";
import { html, patch } from "./dom.js";
import { bufferTable, flowTable } from "./flow-table.js";
import { flowsOf } from "./flows.js";
import * as format from "./format.js";
import { drawMap } from "./map.js";
import { card, empty, tile } from "./parts.js";
import { drawRegions } from "./region-map.js";
import { graphOf, regionTable } from "./regions.js";
import { scopeSwitch, Survey } from "./survey.js";

export function meshPage(place) {
  const { refresh } = place;
  const scope = scopeSwitch(place);
  const survey = new Survey(() => api.survey(["mesh", "regions"]), showMap);
  const regions = html("div");
  const tiles = html("div", { class: "tiles" });
  const map = html("div", { class: "map" });
  const details = html("div");
  const outcome = outcomeArea();
  const buffers = html("div", { class: "slot" });
  const plots = charts();
  const between = html("span", { class: "third" }, "Between others");
  const legend = html(
    "div",
    { class: "legend" },
    html("span", { class: "first" }, "Coming in"),
    html("span", { class: "second" }, "Going out"),
    between,
  );

  let latest;
  let busy = false;
  let inDoubt = false; // Whether the last pause or resume was made: the next figures will tell.

  async function toggle(flow) {
    busy = true;
    showDetails();
    await attempt(outcome, async () => {
      try {
        const verb = flow.state === "paused" ? "resume" : "pause";
        await api.post(["links", flow.vhost, flow.name, verb], {}, { kind: flow.role });
      } catch (error) {
        inDoubt = error.status === 0;
        throw error;
      } finally {
        refresh();
      }
    });
    busy = false;
    showDetails();
  }

  function showDetails() {
    const { user, mesh } = latest;
    const flows = flowsOf(mesh);
    const mayToggle = user.tags.includes("administrator");
    patch(
      details,
      flows.length ? flowTable(flows, mesh.now, mayToggle && toggle, busy) : empty(whyNone(user)),
    );
  }

  function showMap() {
    const { mesh } = latest;
    const [isWide, width] = [scope.isWide(mesh), map.clientWidth];
    patch(
      map,
      isWide ? drawRegions(graphOf(mesh, survey.answer), width) : drawMap(mesh, flowsOf(mesh), width),
    );
    between.hidden = !isWide;
    patch(regions, isWide && [survey.answer && regionTable(survey.answer), survey.note()]);
  }

  function show(node) {
    latest = node;
    const { mesh, overview, samples } = node;
    const flows = flowsOf(mesh);
    if (inDoubt) patch(outcome);
    inDoubt = false;
    patch(tiles, summary(mesh, overview, flows));
    scope.show(mesh);
    if (scope.isWide(mesh)) survey.poll();
    showMap();
    showDetails();
    patch(buffers, mesh.buffers.length > 0 && card("Exchange buffers", null, bufferTable(mesh.buffers)));
    plots.show(samples);
  }

  const cards = [
    card("Mesh", [scope.element, legend], map, regions),
    card("This node's links", null, details, outcome),
  ];
  return { elements: [tiles, ...cards, plots.element, buffers], show };
}

function whyNone({ tags, vhosts }) {
  if (!vhosts.length) return "Links belong to virtual hosts, and you may see none.";
  if (!tags.includes("administrator") && !tags.includes("monitoring")) {
    return "No links in the virtual hosts that you may see.";
  }
  return "No neighbours yet. Add [[upstreams]] to this node's file, or start from meshbroker init.";
}

function summary(mesh, { queue_totals: depth, object_totals: totals }, flows) {
  const dialled = flows.filter((flow) => flow.role !== "borrower");
  const up = dialled.filter((flow) => flow.state === "up");
  const sum = (inward, key) =>
    flows.filter((flow) => flow.inward === inward).reduce((total, flow) => total + (flow[key] ?? 0), 0);
  const loans = (inward) => `${format.count(sum(inward, "loans"))} on loan`;
  return [
    tile(
      "Links up",
      `${up.length} of ${dialled.length}`,
      `running ${format.duration(mesh.now - mesh.started_at)}`,
      dialled.some((flow) => flow.state !== "up" && flow.state !== "paused") ? "bad" : "",
    ),
    tile("Coming in", format.rate(sum(true, "rate")), loans(true)),
    tile("Going out", format.rate(sum(false, "rate")), loans(false)),
    tile("Ready", format.count(depth.messages_ready), `in ${format.plural(totals.queues, "queue")} here`),
    tile(
      "Consumers",
      format.count(totals.consumers),
      `${format.plural(totals.connections, "connection")} here`,
    ),
  ];
}
