// One message: its body, its properties, and why it died if it is a dead letter.

import { html } from "./dom.js";
import * as format from "./format.js";
import { asText } from "./json.js";
import { exact, exchangeName, queueLink } from "./names.js";
import { badge, facts } from "./parts.js";

export const SHOWN_BYTES = 20_000;
const CAUSES = new Map([
  ["rejected", "Rejected by a consumer of "],
  ["expired", "Expired in "],
  ["maxlen", "Pushed out by the length limit of "],
  ["delivery_limit", "Delivered too often, and never acked, from "],
]);
const SUMMARY = /^x-(first|last)-death-(reason|queue|exchange)$/;

export function showMessage(vhost, message, ...badges) {
  const { headers = {}, ...properties } = message.properties;
  const deaths = deathsIn(headers);
  const isLaidOut = (name) => deaths && (name === "x-death" || SUMMARY.test(name));
  return html(
    "article",
    { class: "message" },
    html(
      "div",
      { class: "traits" },
      badges,
      badge(format.bytes(message.payload_bytes), "plain"),
      message.payload_encoding === "base64" && badge("shown as base64", "plain"),
      message.payload_bytes > SHOWN_BYTES && badge("cut short", "warn"),
      message.redelivered && badge("redelivered", "idle"),
    ),
    deaths &&
      html(
        "ol",
        { class: "deaths", "aria-label": "Why it died, the latest first" },
        deaths.map((death) => showDeath(vhost, death)),
      ),
    html("pre", { tabindex: 0 }, message.payload),
    facts([
      ["exchange", exchangeName(message.exchange)],
      ["routing key", exact(message.routing_key)],
      ...Object.entries(properties),
      ...Object.entries(headers)
        .filter(([name]) => !isLaidOut(name))
        .map(([name, value]) => [`header ${name}`, value]),
    ]),
  );
}

/** A publisher may put anything in that header. What is no history is shown as any header is. */
function deathsIn({ "x-death": deaths }) {
  const isDeath = (death) => typeof death?.queue === "string" && typeof death.reason === "string";
  return Array.isArray(deaths) && deaths.length > 0 && deaths.every(isDeath) && deaths;
}

function showDeath(vhost, { reason, queue, count, time, exchange, "routing-keys": keys, ...rest }) {
  const expiration = rest["original-expiration"];
  const notes = [
    typeof time === "number" && `${count > 1 ? "first at" : "at"} ${format.moment(time)}`,
    typeof exchange === "string" && `published to ${exchange ? exact(exchange) : "the default exchange"}`,
    Array.isArray(keys) && `with the key ${keys.map((key) => exact(asText(key)) || '""').join(", ")}`,
    expiration !== undefined && `and an expiration of ${asText(expiration)} ms`,
  ];
  return html(
    "li",
    {},
    CAUSES.get(reason) ?? `${reason} in `,
    queueLink(vhost, queue),
    typeof count === "number" && count > 1 && `, ${format.count(count)} times`,
    html("small", { class: "reason" }, notes.filter(Boolean).join(", ")),
  );
}
