// Tells the user of a proxy that has served nothing yet how to reach it, and what lies behind it.

import { byId, fill, repeat, setText } from "./dom.js";

const EVERY_ADDRESS = ["0.0.0.0", "[::]"];
/** What /status gives as the origin of a proxy that has only --bucket. */
const NO_ORIGIN = "none";

export function showWelcome({ endpoint, origin, buckets, jobs }, hasServed) {
  byId("welcome").hidden = hasServed || jobs.length > 0;
  const url = new URL(endpoint);
  if (EVERY_ADDRESS.includes(url.hostname)) url.hostname = location.hostname;
  setText(byId("command"), `aws --endpoint-url ${url.origin} s3 ls`);

  const rows = [{ label: "S3 endpoint", address: url.origin }];
  for (const bucket of buckets) rows.push({ label: `Bucket ${bucket.name}`, address: bucket.url });
  if (origin !== NO_ORIGIN) rows.push({ label: buckets.length ? "Other buckets" : "Origin", address: origin });
  repeat(byId("addresses"), "address", rows, ({ label }) => label, fill);
}
