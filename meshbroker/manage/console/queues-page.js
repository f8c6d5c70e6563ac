import { sparkline } from "./chart.js";
import * as format from "./format.js";
import { recordQueue } from "./history.js";
import { figure, numberColumn, pagedList } from "./list.js";
import { inVhost, queueLink } from "./names.js";
import { badge } from "./parts.js";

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

export function queuesPage(place) {
  const list = pagedList(place, { title: "Queues", noun: "queue", path: ["queues"], filter: "Filter by name" });
  return { elements: [list.element], load: list.load, show: (_, found) => list.show(COLUMNS, found) };
}
