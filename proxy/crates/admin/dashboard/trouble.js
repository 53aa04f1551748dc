// What has lately gone wrong, at the top of the page. It comes from /metrics, so only its causes need the token.

import { HISTORY_SECONDS } from "./chart.js";
import { byId, fill, repeat } from "./dom.js";
import { count } from "./format.js";
import { wasReset } from "./metrics.js";

/** A failure is shown for this long, and a restart or a lost node for as long as the charts reach. */
const FAILURE_SECONDS = 60;

const FAILURES = {
  originFailures: ["Requests that the origin refused, failed or left unanswered", "The proxy's log has the cause."],
  errors: ["Requests that got a 5xx reply", "Each reply names the cause."],
  batchFailures: ["Samples that /batch could not deliver", "The trainer's error names them."],
  diskErrors: ["Errors of a drive", "The origin serves those reads."],
  peerFailures: ["Messages that a peer left unanswered", "The origin serves those reads."],
  policyFaults: ["Faults of a policy", "A fallback has taken over."],
};

let scrapes = [];
let events = [];
let leaseCause = null;
let bucketCauses = new Map();

/** Takes the counters of one scrape. */
export function recordTrouble(now) {
  const before = scrapes.at(-1);
  const note = (text) => events.push({ time: now.time, text: `At ${new Date(now.time * 1000).toLocaleTimeString()} ${text}` });
  if (before && wasReset(before, now)) {
    note(`the proxy had restarted. Entries in memory went from ${count(before.entries)} to ${count(now.entries)}.`);
    scrapes = [];
  } else if (now.nodes < before?.nodes) {
    note(`the cluster went from ${count(before.nodes)} nodes to ${count(now.nodes)}.`);
  }
  // One older scrape stays as the baseline, since a hidden tab polls rarely.
  scrapes = [...scrapes, now].filter((_, at, all) => !(all[at + 1]?.time < now.time - FAILURE_SECONDS));
  events = events.filter(({ time }) => time > now.time - HISTORY_SECONDS);
}

/** Takes the proxy's own words for a lost lease or a failing origin, which only /status has. */
export function recordCauses(status) {
  leaseCause = status.cluster?.error;
  bucketCauses = new Map(status.buckets.map(({ name, error }) => [name, error]));
}

export function showTrouble() {
  const [first, last] = [scrapes[0], scrapes.at(-1)];
  const lines = [];
  if (!last.leased) {
    lines.push({ key: "lease", text: "This node has lost its lease, so it checks every read with the origin.", cause: leaseCause });
  }
  for (const name of last.downBuckets.toSorted()) {
    lines.push({ key: `bucket ${name}`, text: `The origin of the bucket ${name} failed its last request.`, cause: bucketCauses.get(name) });
  }
  for (const [key, [what, advice]] of Object.entries(FAILURES)) {
    const failures = last[key] - first[key];
    if (failures > 0) lines.push({ key, text: `${what}, in the last minute: ${count(failures)}. ${advice}` });
  }
  lines.push(...events.map(({ time, text }) => ({ key: time, text })));
  byId("trouble").hidden = !lines.length;
  repeat(byId("trouble"), "trouble-line", lines, ({ key }) => key, fill);
}
