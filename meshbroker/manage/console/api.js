// The node's HTTP API. The password is kept in memory only, so it goes with the page.

const TIMEOUT_MS = 8000;
let authorization = "";

/** `status` is 0 where the node did not answer. */
export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export function useLogin(user, password) {
  authorization = `Basic ${btoa(String.fromCharCode(...new TextEncoder().encode(`${user}:${password}`)))}`;
}

export function forgetLogin() {
  authorization = "";
}

export function get(parts, query = {}) {
  return request(parts, query, {});
}

export function post(parts, body = {}) {
  return request(parts, {}, { method: "POST", body: JSON.stringify(body) });
}

async function request(parts, query, options) {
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
      headers: { authorization, "content-type": "application/json", "x-requested-with": "console" },
      cache: "no-store",
      signal: AbortSignal.timeout(TIMEOUT_MS),
    });
    text = await response.text();
  } catch {
    throw new ApiError(0, "The node does not answer.");
  }
  const body = text && response.headers.get("content-type")?.includes("json") ? JSON.parse(text) : null;
  if (!response.ok) throw new ApiError(response.status, body?.reason ?? `HTTP status ${response.status}`);
  return body;
}
