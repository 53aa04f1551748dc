// The four charts. Their history is the scrapes that this tab has made.

import { Chart, HISTORY_SECONDS, line, linear, logarithmic } from "./chart.js";
import { bytes, compact, count, perSecond, percent, seconds } from "./format.js";
import { CACHED, SOURCES, quantile, total, wasReset } from "./metrics.js";

/** Rates and quantiles reach back this many scrapes, which evens out a trainer's bursts. */
const SMOOTHING = 3;

const reads = new Chart("reads", {
  stacked: true,
  scale: linear(1000),
  tick: compact,
  format: compact,
  headline: (point) => describeReads(point.reads),
});

const throughput = new Chart("throughput", {
  stacked: true,
  scale: linear(1024),
  tick: bytes,
  format: bytes,
  headline: (point) => ({
    value: perSecond(bytes)(total(point.bytes)),
    note: `${perSecond(bytes)(point.fetchRate)} from the origin`,
  }),
});

const latency = new Chart("latency", {
  scale: logarithmic,
  tick: seconds,
  format: seconds,
  headline: ({ p50, errors }) => ({ value: seconds(p50), note: `median; 5xx replies so far: ${count(errors)}` }),
});

const saved = new Chart("saved", {
  scale: linear(1024),
  tick: bytes,
  format: bytes,
  headline({ served, fetched }) {
    // Warming and prefetch can put the origin's bytes ahead of the clients'.
    const spared = Math.max(0, served - fetched);
    return { value: bytes(spared), note: served ? `${percent(spared / served)} of all that was served` : "nothing served" };
  },
});

let points = [];
let recent = [];

function rates(before, after) {
  const rate = (of) => (of(after) - of(before)) / (after.time - before.time);
  const bySource = (kind) => Object.fromEntries(SOURCES.map((source) => [source, rate((it) => it[kind][source])]));
  return {
    reads: bySource("reads"),
    bytes: bySource("bytes"),
    fetchRate: rate((it) => it.fetched),
    p50: quantile(0.5, before, after),
    p99: quantile(0.99, before, after),
  };
}

/** Adds the counters of one scrape to the history. */
export function recordTraffic(now) {
  if (recent.length && wasReset(recent.at(-1), now)) recordGap();
  const { time, fetched, errors } = now;
  const point = { time, fetched, errors, served: total(now.bytes), ...(recent.length ? rates(recent[0], now) : {}) };
  points = [...points.filter((it) => it.time >= time - HISTORY_SECONDS && it.time < time), point];
  recent = [...recent, now].slice(-SMOOTHING);
}

/** Breaks the lines, where the proxy was away or has restarted. */
export function recordGap() {
  if (recent.length) points = [...points, { time: points.at(-1).time }];
  recent = [];
}

/** The headline for reads a second, by source. */
export function describeReads(bySource) {
  const all = total(bySource);
  const note = all ? `${percent(total(bySource, CACHED) / all)} from the cache` : "no reads";
  return { value: perSecond(compact)(all), note };
}

/** Hits and misses, and each other source that some point has. */
export function seriesBySource(points, kind) {
  const isUsed = (source) => ["hit", "miss"].includes(source) || points.some((point) => point[kind]?.[source] > 0);
  return SOURCES.filter(isUsed).map((source) => ({ label: source, color: source, of: (point) => point[kind]?.[source] }));
}

export function showTraffic() {
  reads.show(points, seriesBySource(points, "reads"));
  throughput.show(points, seriesBySource(points, "bytes"));
  latency.show(points, [line("median", "disk", "p50"), line("p99", "peer", "p99")]);
  saved.show(points, [line("served", "hit", "served"), line("fetched", "miss", "fetched")]);
}
