// Signs in, opens the page that the address names, and keeps it fresh.
// A page is {elements, show(node, loaded)}, with `load()` if it needs more than the node's summary.

import * as api from "./api.js";
import { html, patch } from "./dom.js";
import { forgetHistory, recordNode } from "./history.js";
import { signIn } from "./login.js";
import { meshPage } from "./mesh-page.js";
import { badge } from "./parts.js";
import { queuePage } from "./queue-page.js";
import { queuesPage } from "./queues-page.js";
import { setUpTheme } from "./theme.js";

const POLL_MS = 2000;
const SLOWEST_POLL_MS = 6000;
const PAGES = new Map([
  ["#mesh", meshPage],
  ["#queues", queuesPage],
  ["#queue", queuePage],
]);
const find = (selector) => document.querySelector(selector);

let user = null;
let page, timer;
let round = 0; // An answer to any but the latest round is dropped.

async function start(notice) {
  user = null;
  round += 1;
  forgetHistory();
  find("#app").hidden = true;
  find("main").replaceChildren();
  patch(find("#banners"));
  user = await signIn(notice);
  find("#sign-out").title = `Signed in as ${user.name}`;
  find("#app").hidden = false;
  open();
}

function open() {
  if (!user) return;
  const [path, query] = location.hash.split("?");
  const name = PAGES.has(path) ? path : "#mesh";
  page = PAGES.get(name)({
    parameters: new URLSearchParams(query),
    isAdministrator: user.tags.includes("administrator"),
    refresh,
  });
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash.startsWith(name) ? "page" : null;
  }
  find("main").className = "loading";
  find("main").replaceChildren(...page.elements);
  scrollTo(0, 0);
  refresh();
}

async function refresh() {
  clearTimeout(timer);
  if (!user || document.hidden) return;
  const mine = ++round;
  const began = performance.now();
  try {
    const [mesh, overview, loaded] = await Promise.all([
      api.get(["mesh"]),
      api.get(["overview"]),
      page.load?.(),
    ]);
    if (mine !== round) return;
    document.title = `${mesh.node} · meshbroker`;
    patch(find("#node"), mesh.node);
    page.show({ mesh, overview, samples: recordNode(overview) }, loaded);
    report(true, mesh.alarms);
  } catch (error) {
    if (mine !== round) return;
    if (error.status === 401) return start("The node no longer accepts that login.");
    report(false, [error.message]);
  }
  // A node that is slow to answer is asked less often.
  timer = setTimeout(refresh, Math.min(SLOWEST_POLL_MS, Math.max(POLL_MS, 5 * (performance.now() - began))));
}

/** Old figures must not pass for live ones. */
function report(isLive, problems) {
  find("main").classList.toggle("stale", !isLive);
  if (isLive) find("main").classList.remove("loading");
  patch(find("#pulse"), isLive ? badge("live", "good") : badge("not live", "bad"));
  patch(
    find("#banners"),
    problems.map((text) => html("p", { class: "banner" }, text)),
  );
}

let resizing;
addEventListener("resize", () => {
  clearTimeout(resizing);
  resizing = setTimeout(refresh, 100);
});
addEventListener("hashchange", open);
document.addEventListener("visibilitychange", refresh);
find("#sign-out").onclick = () => start();
start();
setUpTheme(find("#theme"));
