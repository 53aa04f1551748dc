// The charts of the chosen job. Their history is the answers of /status that this tab has had.

import { Chart, HISTORY_SECONDS, line, linear } from "./chart.js";
import { bytes, compact, percent, seconds } from "./format.js";
import { SOURCES, total } from "./metrics.js";
import { describeReads, seriesBySource } from "./traffic.js";

/** A history is kept for this many of the jobs that were used last. */
const KEPT_JOBS = 50;

const reads = new Chart("job-reads", {
  stacked: true,
  scale: linear(1000),
  tick: compact,
  format: compact,
  headline({ reads, repeats }) {
    const { value, note } = describeReads(reads);
    return { value, note: `${note}, ${percent(repeats)} repeats` };
  },
});

const waiting = new Chart("job-wait", {
  scale: linear(1000),
  tick: (ms) => seconds(ms / 1000),
  format: (ms) => seconds(ms / 1000),
  headline: ({ waited }) => ({ value: seconds(waited), note: "in all" }),
});

const saved = new Chart("job-saved", {
  scale: linear(1024),
  tick: bytes,
  format: bytes,
  headline: ({ served, fetched }) => ({ value: bytes(served - fetched), note: `of ${bytes(served)} served` }),
});

let histories = new Map();

/** A job whose counts have gone down has begun again, which leaves a gap in its rates. */
function pointAfter(last, job, time) {
  const { reads: counts, repeats, read_bytes: served, saved_bytes: spared, wait_seconds: waited } = job;
  const point = { time, counts, repeats, served, fetched: served - spared, waited };
  if (!last || time <= last.time || total(counts) < total(last.counts)) return point;
  const rate = (now, before) => (now - before) / (time - last.time);
  const reads = Object.fromEntries(SOURCES.map((source) => [source, rate(counts[source], last.counts[source])]));
  return { ...point, reads, waitMs: 1000 * rate(waited, last.waited) };
}

/** `jobs` come most recently used first. */
export function recordJobs(jobs) {
  const time = Date.now() / 1000;
  const extended = (job) => {
    const points = (histories.get(job.job) ?? []).filter((point) => point.time >= time - HISTORY_SECONDS);
    return [job.job, [...points, pointAfter(points.at(-1), job, time)]];
  };
  histories = new Map(jobs.slice(0, KEPT_JOBS).map(extended));
}

export function showHistory(name) {
  const points = histories.get(name) ?? [];
  reads.card.parentElement.hidden = !points.length;
  reads.show(points, seriesBySource(points, "reads"));
  waiting.show(points, [line("each second", "miss", "waitMs")]);
  saved.show(points, [line("served", "hit", "served"), line("not saved", "miss", "fetched")]);
}
