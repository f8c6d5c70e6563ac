import * as api from "./api.js";
import { sparkline } from "./chart.js";
import * as format from "./format.js";
import { recordQueue } from "./history.js";
import { figure, numberColumn, pagedList } from "./list.js";
import { exact, inVhost, queueLink, remoteQueueLink } from "./names.js";
import { badge } from "./parts.js";
import { gapsIn, scopeSwitch, Survey } from "./survey.js";

const rate = (title, key) => ({
  title,
  sort: `message_stats.${key}_details.rate`,
  class: "number minor",
  cell: (queue) => figure(queue.message_stats[`${key}_details`].rate, format.rate),
});

const COLUMNS = [
  { title: "Name", sort: "", class: "wide", cell: nameOf },
  {
    ...numberColumn("Depth", "messages", "minor depth"),
    cell: (queue) => [sparkline(recordQueue(queue)), figure(queue.messages)],
  },
  numberColumn("Ready", "messages_ready"),
  numberColumn("Unacked", "messages_unacknowledged", "minor"),
  numberColumn("Lent", "messages_lent", "minor"),
  numberColumn("Upstream", "messages_upstream", "minor"),
  numberColumn("Consumers", "consumers"),
  rate("Published", "publish"),
  rate("Delivered", "deliver_get"),
];

function nameOf({ vhost, name, federated }) {
  return [queueLink(vhost, name), inVhost(vhost), federated && [" ", badge("federated", "plain")]];
}

const meshColumns = (node) => [
  {
    title: "Name",
    sort: "",
    class: "wide",
    cell: ({ vhost, name, regions }) => {
      const isHere = regions.some((each) => each.region === node && each.vhost === vhost);
      return [(isHere ? queueLink : remoteQueueLink)(vhost, name), inVhost(vhost)];
    },
  },
  {
    title: "Depth by region",
    class: "minor wrap",
    cell: ({ regions }) =>
      regions.map(({ region, messages }) =>
        badge(`${exact(region)} ${format.count(messages)}`, messages ? "plain" : "plain idle"),
      ),
  },
  numberColumn("Depth", "messages", "minor"),
  numberColumn("Ready", "messages_ready"),
  numberColumn("Unacked", "messages_unacknowledged", "minor"),
  numberColumn("Lent", "messages_lent", "minor"),
  numberColumn("Consumers", "consumers"),
];

export function queuesPage(place) {
  const scope = scopeSwitch(place, "sort", "reverse", "page");
  const options = { title: "Queues", noun: "queue", filter: "Filter by name" };
  const list = pagedList(place, { ...options, path: ["queues"], aside: scope.element });
  const survey = new Survey(() => list.load((query) => api.survey(["mesh", "queues"], query)), drawMesh);
  let mesh;

  function drawMesh() {
    if (!scope.isWide(mesh)) return;
    list.show(meshColumns(mesh.node), survey.answer?.queues, gapsIn(survey.answer), survey.note());
  }

  function show(node, found) {
    ({ mesh } = node);
    scope.show(mesh);
    if (found) return list.show(COLUMNS, found);
    survey.poll(String(place.parameters));
    drawMesh();
  }

  const load = async (meshToCome) => (scope.isWide(await meshToCome) ? null : list.load());
  return { elements: [list.element], load, show };
}
