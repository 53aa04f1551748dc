// Tells the user of a proxy that has served nothing yet how to reach it.

import { byId, fill } from "./dom.js";

const EVERY_ADDRESS = ["0.0.0.0", "[::]"];

export function showWelcome({ endpoint, origin, jobs }, hasServed) {
  byId("welcome").hidden = hasServed || jobs.length > 0;
  const url = new URL(endpoint);
  if (EVERY_ADDRESS.includes(url.hostname)) url.hostname = location.hostname;
  fill(byId("welcome"), { endpoint: url.origin, origin, command: `aws --endpoint-url ${url.origin} s3 ls` });
}
