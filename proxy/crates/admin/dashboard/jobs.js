// The list of jobs, and the scores and hardest samples of the one that is chosen.

import { getJson, send } from "./api.js";
import { byId, fill, repeat, setProblem, setText } from "./dom.js";
import { bytes, count, decimal, params, percent, seconds } from "./format.js";
import { recordJobs, showHistory } from "./history.js";
import { CACHED, total } from "./metrics.js";

/** The proxy scans all of a job's samples for its details, so they are asked for sparingly. */
const LEAST_PAUSE_MS = 2000;
const PAUSE_PER_SCAN = 20;

let chosen = null;
let nextScan = 0;

function choose(name) {
  chosen = name;
  showHistory(name);
  return scan();
}

async function scan() {
  const [name, started] = [chosen, performance.now()];
  nextScan = Infinity;
  const job = await getJson(`jobs?${new URLSearchParams({ job: name })}`).catch((error) => error);
  if (name !== chosen) return;
  nextScan = performance.now() + Math.max(LEAST_PAUSE_MS, PAUSE_PER_SCAN * (performance.now() - started));
  const failed = job instanceof Error;
  byId("job").hidden = failed;
  setProblem(byId("job-problem"), failed ? `This job's details could not be read: ${job.message}` : "");
  if (!failed) showDetails(job);
}

function showDetails(job) {
  const none = job.hardest.length ? `None: ${job.policy} has not scored these samples` : "None yet";
  byId("scores").hidden = !job.scored;
  fill(byId("job-facts"), {
    scored: job.scored ? `${count(job.scored)} of ${count(job.samples)} samples have one` : none,
    data: `${count(job.samples)} samples in ${job.bucket}`,
    params: params(job.params),
    ignored: job.ignored_params.join(", "),
    leader: job.leader,
  });
  const tallest = Math.max(1, ...job.histogram);
  const edge = (index) => (index / job.histogram.length).toFixed(2);
  repeat(byId("histogram"), "bin", [...job.histogram.entries()], ([index]) => index, (bin, [index, samples]) => {
    bin.title = bin.ariaLabel = `${edge(index)} to ${edge(index + 1)}: ${count(samples)}`;
    bin.firstElementChild.style.height = samples ? `max(1px, ${(100 * samples) / tallest}%)` : 0;
  });

  const advice = job.hardest.length ? "Those that stay here are often mislabelled" : "No losses were reported yet";
  setText(byId("advice"), advice);
  byId("hardest").hidden = byId("download").hidden = !job.hardest.length;
  repeat(byId("hardest-rows"), "hardest-row", job.hardest, ({ id }) => id, (row, { key, id, loss, score }) => {
    fill(row, { key, id, loss: decimal(loss), score: decimal(score) });
  });
}

/** A plain link could not carry the token. */
async function download() {
  const name = chosen;
  try {
    const file = await (await send("GET", `scores?${new URLSearchParams({ job: name })}`)).blob();
    const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download: `${name}-scores.csv` });
    link.click();
    URL.revokeObjectURL(link.href);
  } catch (error) {
    setProblem(byId("job-problem"), `The scores could not be read: ${error.message}`);
  }
}

byId("download").addEventListener("click", download);

/** `jobs` come most recently used first. They are listed by name, so that rows keep their places. */
export function showJobs(jobs) {
  recordJobs(jobs);
  byId("no-jobs").hidden = jobs.length > 0;
  byId("job-list").hidden = !jobs.length;
  if (!jobs.length) {
    chosen = null;
    byId("job").hidden = byId("job-problem").hidden = true;
  } else if (!jobs.some(({ job }) => job === chosen)) {
    choose(jobs[0].job);
  } else if (performance.now() >= nextScan) {
    scan();
  }
  showHistory(chosen);
  const byName = jobs.toSorted((a, b) => a.job.localeCompare(b.job, "en", { numeric: true }));
  repeat(byId("job-rows"), "job-row", byName, ({ job }) => job, (row, job) => {
    const radio = row.querySelector("input");
    radio.checked = job.job === chosen;
    radio.onchange = () => choose(job.job);
    fill(row, {
      job: job.job,
      state: job.state,
      sampler: job.policy,
      epoch: count(job.epoch),
      coverage: percent(job.coverage),
      repeats: percent(job.repeats),
      cached: percent(total(job.reads, CACHED) / total(job.reads)),
      saved: bytes(job.saved_bytes),
      waited: seconds(job.wait_seconds),
    });
  });
}
