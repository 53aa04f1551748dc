// Calls to the admin port. Paths are relative, so the page also works under a reverse proxy's prefix.

const TOKEN = "awning-token";
const READ_TIMEOUT_MS = 10_000;

let statusRequests = 0;

export const token = {
  get: () => sessionStorage.getItem(TOKEN),
  set: (value) => sessionStorage.setItem(TOKEN, value),
  forget: () => sessionStorage.removeItem(TOKEN),
};

/** An answer other than 200, with the proxy's own message. */
export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** A `Blob` is sent as a Wasm module, and any other body as JSON. */
export async function send(method, path, body, signal) {
  const request = { method, headers: {}, cache: "no-store", signal };
  if (token.get()) request.headers.authorization = `Bearer ${token.get()}`;
  if (body !== undefined) {
    const isModule = body instanceof Blob;
    request.headers["content-type"] = isModule ? "application/wasm" : "application/json";
    request.body = isModule ? body : JSON.stringify(body);
  }
  const reply = await fetch(path, request).catch((cause) => {
    throw new Error("the proxy does not answer", { cause });
  });
  if (reply.ok) return reply;
  const failure = await reply.json().catch(() => null);
  throw new Refusal(reply.status, failure?.error?.message ?? `the answer was HTTP ${reply.status}`);
}

const read = (path) => send("GET", path, undefined, AbortSignal.timeout(READ_TIMEOUT_MS));

export const getJson = async (path) => (await read(path)).json();
export const getText = async (path) => (await read(path)).text();

/** The status, with its place among the requests, so that a slow answer cannot replace a later one. */
export async function getStatus() {
  const number = ++statusRequests;
  return { ...(await getJson("status")), number };
}
