// The node's HTTP API. A session is a cookie, which no script can read, and a key, which no other port gets.

import * as json from "./json.js";

const TIMEOUT_MS = 8000;
const SURVEY_TIMEOUT_MS = 60_000;
const KEY = "session-key";
const SILENT = "The node does not answer.";
const UNKNOWN = "The connection broke before an answer came, so this may or may not have been done.";
let key = "";

/** `status` is 0 where the node did not answer. */
export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

try {
  key = localStorage.getItem(KEY) ?? "";
} catch {
  // Storage is forbidden, so a session lasts as long as the page.
}

function keep(next) {
  key = next;
  try {
    if (next) localStorage.setItem(KEY, next);
    else localStorage.removeItem(KEY);
  } catch {
    // As above.
  }
}

/** Calls back when another tab signs in or out, and says whether it was out. */
export function watchSession(changed) {
  addEventListener("storage", (event) => {
    if (event.key !== KEY) return;
    key = event.newValue ?? "";
    changed(!key);
  });
}

export async function signIn(user, password) {
  const authorization = `Basic ${btoa(String.fromCharCode(...new TextEncoder().encode(`${user}:${password}`)))}`;
  keep((await request("POST", ["session"], { login: { authorization } })).key);
}

/** Without the key the cookie opens nothing, so this signs out even if the node is away. */
export function signOut() {
  request("DELETE", ["session"], { keepalive: true }).catch(() => {});
  keep("");
}

export const get = (parts, query) =>
  request("GET", parts, { query, signal: AbortSignal.timeout(TIMEOUT_MS) });

/** A question that the node passes on to other regions. */
export const survey = (parts, query) =>
  request("GET", parts, { query, signal: AbortSignal.timeout(SURVEY_TIMEOUT_MS) });

/** A POST that changes nothing. */
export const ask = (parts, body) => request("POST", parts, { body });

// A change has no time limit: giving up would not stop the node from making it.
export const post = (parts, body = {}, query = {}) =>
  request("POST", parts, { body, query, unanswered: UNKNOWN });
export const remove = (parts) => request("DELETE", parts, { unanswered: UNKNOWN });

async function request(method, parts, { query = {}, body, login, unanswered = SILENT, ...options }) {
  // A browser resolves these even when they are escaped, and would ask about something else.
  if (parts.some((part) => part === "." || part === "..")) {
    throw new ApiError(400, 'A browser cannot ask for the name "." or "..". Use the command line.');
  }
  const url = new URL(`/api/${parts.map(encodeURIComponent).join("/")}`, location.origin);
  url.search = new URLSearchParams(query);
  let response, text;
  try {
    response = await fetch(url, {
      ...options,
      method,
      body: body && json.stringify(body),
      headers: {
        ...(login ?? { "meshbroker-session-key": key || "none" }),
        "content-type": "application/json",
        "x-requested-with": "console",
      },
      cache: "no-store",
    });
    text = await response.text();
  } catch {
    throw new ApiError(0, unanswered);
  }
  const answer = text && response.headers.get("content-type")?.includes("json") ? json.parse(text) : null;
  if (!response.ok) throw new ApiError(response.status, answer?.reason ?? `HTTP status ${response.status}`);
  return answer ?? { removed: Number(response.headers.get("meshbroker-messages-removed")) };
}
