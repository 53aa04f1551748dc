// Reads Prometheus text, and works out what happened between two scrapes.

export const SOURCES = ["hit", "disk", "peer", "prefetched", "miss"];
export const CACHED = ["hit", "disk", "peer"];

const READ_OPS = ["GetObject", "Batch"];
const SAMPLE = /^(\w+)(?:\{(.*)\})? (\S+)$/gm;
const LABEL = /(\w+)="((?:[^"\\]|\\.)*)"/g;

/** The metrics that are only added up over their labels. */
const TOTALS = {
  awning_batch_failures_total: "batchFailures",
  awning_cluster_leased: "leased",
  awning_cluster_nodes: "nodes",
  awning_disk_errors_total: "diskErrors",
  awning_origin_failures_total: "originFailures",
  awning_peer_failures_total: "peerFailures",
  awning_peer_requests_total: "peerRequests",
  awning_policy_faults_total: "policyFaults",
};

export const total = (bySource, sources = SOURCES) => sources.reduce((sum, source) => sum + bySource?.[source], 0);

/** The counters that the page uses. `durations` maps a bound in seconds to the reads within it. */
export function parseCounters(text) {
  const bySource = () => Object.fromEntries(SOURCES.map((source) => [source, 0]));
  const counters = { reads: bySource(), bytes: bySource(), durations: new Map(), downBuckets: [], fetched: 0, errors: 0, entries: 0 };
  for (const [, name, labelText = "", valueText] of text.matchAll(SAMPLE)) {
    const labels = Object.fromEntries([...labelText.matchAll(LABEL)].map((match) => match.slice(1)));
    const value = Number(valueText);
    if (name === "awning_reads_total") counters.reads[labels.source] = value;
    if (name === "awning_read_bytes_total") counters.bytes[labels.source] = value;
    if (name === "awning_origin_bytes_total" && labels.op === "GetObject") counters.fetched = value;
    if (name === "awning_cache_objects" && labels.tier === "memory") counters.entries += value;
    if (name === "awning_bucket_up" && value === 0) counters.downBuckets.push(labels.bucket);
    if (name in TOTALS) counters[TOTALS[name]] = (counters[TOTALS[name]] ?? 0) + value;
    if (name === "awning_requests_total" && labels.status >= 500) counters.errors += value;
    if (name === "awning_request_duration_seconds_bucket" && READ_OPS.includes(labels.op)) {
      const bound = labels.le === "+Inf" ? Infinity : Number(labels.le);
      counters.durations.set(bound, (counters.durations.get(bound) ?? 0) + value);
    }
  }
  // A miss that a peer fetched is not among this node's own bytes from the origin, even once that peer has left.
  if (counters.peerRequests) counters.fetched = Math.max(counters.fetched, counters.bytes.miss + counters.bytes.prefetched);
  return counters;
}

/** Counters only go down when the proxy has restarted. */
export function wasReset(before, after) {
  const shrank = SOURCES.some((source) => after.reads[source] < before.reads[source]);
  return shrank || after.fetched < before.fetched || after.errors < before.errors || after.durations.get(Infinity) < before.durations.get(Infinity);
}

/** Interpolates within a bucket, as Prometheus does. NaN if nothing was read between the scrapes. */
export function quantile(share, before, after) {
  const within = (bound) => after.durations.get(bound) - before.durations.get(bound);
  const rank = share * within(Infinity);
  let [lower, below] = [0, 0];
  for (const bound of rank > 0 ? after.durations.keys() : []) {
    if (bound === Infinity) return lower;
    if (within(bound) >= rank) return lower + ((bound - lower) * (rank - below)) / (within(bound) - below);
    [lower, below] = [bound, within(bound)];
  }
  return NaN;
}
