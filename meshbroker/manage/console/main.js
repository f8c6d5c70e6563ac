// Signs in, opens the page that the address names, and keeps it fresh.
// A page is {elements, show(node, loaded)}, with `load(meshToCome)` if it needs more than the node's summary.

import { dismissDialogs } from "./actions.js";
import * as api from "./api.js";
import { connectionPage, connectionsPage, consumersPage } from "./client-pages.js";
import { html, patch } from "./dom.js";
import { exchangePage, exchangesPage } from "./exchange-pages.js";
import { forgetHistory, recordNode } from "./history.js";
import { hideLogin, showLogin } from "./login.js";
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
  ["#exchanges", exchangesPage],
  ["#exchange", exchangePage],
  ["#connections", connectionsPage],
  ["#connection", connectionPage],
  ["#consumers", consumersPage],
]);
const ENDED = "The session has ended: it expired, the password changed, or the node restarted.";
const NO_COOKIE = "The browser did not keep the session. Allow cookies for this address.";
const find = (selector) => document.querySelector(selector);
const tabs = [...document.querySelectorAll("nav a")];

let user = null;
let lastName = null; // Whose the address is.
let page, timer;
let round = 0; // An answer to any but the latest round is dropped.

/** Shows the console if there is a session, and otherwise the form with this notice. */
async function start(notice) {
  clearTimeout(timer);
  user = null;
  const mine = ++round;
  forgetHistory();
  dismissDialogs();
  find("#app").hidden = true;
  find("main").replaceChildren();
  patch(find("#pulse"));
  let session;
  try {
    session = await api.get(["session"]);
  } catch (error) {
    if (mine !== round) return;
    showBanners([error.message]);
    timer = setTimeout(start, POLL_MS, notice);
    return;
  }
  if (mine !== round) return;
  showBanners([]);
  document.title = `${session.node} · meshbroker`;
  patch(find("#node"), session.node);
  if (!session.user) return showLogin(session, notice, () => start(NO_COOKIE));
  user = session.user;
  if (lastName !== null && lastName !== user.name) forgetPlaces();
  lastName = user.name;
  hideLogin();
  patch(find("#user"), user.name);
  find("#app").hidden = false;
  open();
}

function forgetPlaces() {
  lastName = null;
  history.replaceState(null, "", location.pathname);
  for (const tab of tabs) tab.hash = pathOf(tab);
}

const pathOf = ({ hash }) => hash.split("?")[0];

function open() {
  if (!user) return;
  const name = PAGES.has(pathOf(location)) ? pathOf(location) : "#mesh";
  const parameters = new URLSearchParams(location.hash.slice(name.length));

  /** Puts what the page shows into the address, and into its tab, so that coming back finds it as it was. */
  function remember() {
    if (page !== opened || !user) return;
    const hash = parameters.size ? `${name}?${parameters}` : name;
    history.replaceState(null, "", hash);
    for (const tab of tabs) if (pathOf(tab) === name) tab.hash = hash;
  }

  dismissDialogs();
  const opened = PAGES.get(name)({ parameters, remember, refresh });
  page = opened;
  remember();
  for (const tab of tabs) tab.ariaCurrent = pathOf(tab).startsWith(name) ? "page" : null;
  find("main").className = "loading";
  find("main").replaceChildren(...page.elements);
  scrollTo(0, 0);
  refresh();
}

async function refresh() {
  if (!user) return;
  clearTimeout(timer);
  if (document.hidden) return;
  const mine = ++round;
  const began = performance.now();
  try {
    const meshToCome = api.get(["mesh"]);
    const [session, mesh, overview, loaded] = await Promise.all([
      api.get(["session"]),
      meshToCome,
      api.get(["overview"]),
      page.load?.(meshToCome),
    ]);
    if (mine !== round) return;
    if (!session.user) return start(ENDED);
    user = session.user;
    page.show({ user, mesh, overview, samples: recordNode(overview) }, loaded);
    report(true, [
      ...mesh.alarms.map((alarm) => `Publishers are blocked on this node: ${alarm}`),
      ...(mesh.draining ? ["This node is draining: its consumers get no more messages."] : []),
      ...(user.vhosts.length
        ? []
        : [`User ${user.name} has permissions in no virtual host, so sees nothing.`]),
    ]);
  } catch (error) {
    if (mine !== round) return;
    if (error.status === 401) return start(ENDED);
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
  showBanners(problems);
}

function showBanners(problems) {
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
api.watchSession((signedOut) => {
  if (signedOut) forgetPlaces();
  start();
});
find("#sign-out").onclick = () => {
  api.signOut();
  forgetPlaces();
  start();
};
start();
setUpTheme(find("#theme"));
